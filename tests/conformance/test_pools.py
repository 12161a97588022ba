from tests.conformance import driving


def pool(workers):
    return driving.submission({"pool": {"workers": workers}, "setup": "echo set up"})


def test_a_pool_grows_around_its_first_worker_and_goes(controller):
    first, second = pool(1), pool(2)
    with driving.created(controller, "pool", first) as name:
        before = controller.find(name, "pool")
        assert (before.kind, before.endpoint, before.replicas[0].used_by) == ("pool", None, ())
        assert before.stored.task.document == first.task.document
        assert before.stored.annotation == first.annotation
        assert controller.find(name, "service") is None
        assert "set up\n" in "".join(controller.logs(before, "replica", 1))

        assert controller.update(before, second, "rolling") == 2
        after = driving.rolled_out(controller, name, 2, count=2, kind="pool")
        assert driving.ready_ids(after) == {1, 2}
        assert after.stored.task.document == second.task.document

        driving.tear_down(controller, name, "pool")
        assert name not in [seen.name for seen in controller.status("pool")]
