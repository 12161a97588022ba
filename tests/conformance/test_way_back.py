"""What each controller gives back of an earlier revision's files, to a runner that has none."""

import pytest

from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.revisions.files import MissingFilesError, find, remember
from tests.conformance import driving
from tests.support.revisions import forget, revision_of, sent, version, without_sources


@pytest.fixture(autouse=True)
def _runner(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def found(controller, live, wanted):
    ctx = Context(None, connect=lambda _: controller)
    return find(ctx, live, revision_of(wanted), without_sources(wanted))


def update(controller, name, submission):
    return controller.update(controller.find(name, "service"), submission, "rolling")


def served(controller, name, number):
    (row,) = (row for row in driving.rolled_out(controller, name, number).replicas if row.live)
    return row.replica_id, driving.get(f"{row.endpoint}/file/page")


@pytest.mark.slow
def test_small_files_come_back_and_keep_their_replica(controller):
    good = version("good", controller.address)
    with driving.created(controller, "small", sent(good)) as name:
        before = served(controller, name, 1)
        for text in ("killed", "retried"):
            never_ready = version(text, controller.address, run="exec sleep 600")
            update(controller, name, sent(never_ready, good))
        forget()

        live = controller.find(name, "service")
        back = found(controller, live, good)
        number = update(controller, name, sent(back, good, earlier=live.stored))

        assert served(controller, name, number) == before


@pytest.mark.slow
def test_files_outlast_their_version_while_the_history_names_them(controller):
    where, keeps = controller.address, controller.capabilities.keeps_content
    small = version("small", where, replicas=0)
    with driving.created(controller, "large", sent(small)) as name:
        update(controller, name, sent(large := version("large", where, large=True), small))
        served(controller, name, 2)
        forget()
        other = version("other", where, replicas=0)
        for text in ("other", "3", "4", "5"):
            number = update(
                controller, name, sent(version(text, where, replicas=0), other, large, small)
            )
            driving.rolled_out(controller, name, number, 0)
        never_sent = version("never sent", where)
        forget()
        live = controller.find(name, "service")

        with pytest.raises(MissingFilesError):
            found(controller, live, never_sent)
        if keeps:
            assert found(controller, live, small).files_inside == small.files_inside
        else:
            with pytest.raises(MissingFilesError):
                found(controller, live, large)
            remember(version("large", where, large=True))
            version("edited", where)
        back = found(controller, live, large)

        number = update(controller, name, sent(back, large, earlier=live.stored))
        assert served(controller, name, number)[1] == "large"
