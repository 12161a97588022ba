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
def test_files_outlast_their_version_while_the_history_names_them(controller):
    where = controller.address
    small = version("small", where)
    with driving.created(controller, "back", sent(small)) as name:
        before = served(controller, name, 1)
        for text in ("killed", "retried"):
            update(controller, name, sent(version(text, where, run="exec sleep 600"), small))
        forget()
        live = controller.find(name, "service")
        back = sent(found(controller, live, small), small, earlier=live.stored)
        assert served(controller, name, update(controller, name, back)) == before

        large = version("large", where, large=True, replicas=0)
        update(controller, name, sent(large, small))
        forget()
        others = [large, small]
        for text in "123":
            others.insert(0, version(text, where, replicas=0))
            driving.rolled_out(controller, name, update(controller, name, sent(*others)), 0)
        never_sent, large = version("never sent", where), version("large", where, large=True)
        forget()
        live = controller.find(name, "service")

        with pytest.raises(MissingFilesError):
            found(controller, live, never_sent)
        if controller.capabilities.keeps_content:
            assert found(controller, live, small).files_inside == small.files_inside
        else:
            with pytest.raises(MissingFilesError):
                found(controller, live, large)
            remember(version("large", where, large=True))
            version("edited", where)
        back = sent(found(controller, live, large), large, earlier=live.stored)
        assert served(controller, name, update(controller, name, back))[1] == "large"
