"""Which failures of a delete `skyserve:delete_unreachable` covers."""

import pytest

from pulumi_skyserve.client import errors
from pulumi_skyserve.lifecycle import unreachable
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.errors import CancelledError
from tests.support.engine import Engine, Report


def context(**config):
    return Context(Report(), stack=Engine(config=config))


@pytest.mark.parametrize("error", [errors.NoReplyError, unreachable.OtherControllerError])
def test_a_controller_that_is_not_there_is_forgotten_only_by_config(error):
    with pytest.raises(error, match=unreachable.CONFIG), unreachable.forgetting(context(), "it"):
        raise error("no answer")

    ctx = context(delete_unreachable="true")
    with unreachable.forgetting(ctx, "it"):
        raise error("no answer")
    assert "it may still be running" in ctx.report


def test_a_refusal_or_a_cancelled_run_forgets_nothing():
    ctx = context(delete_unreachable="true")
    with pytest.raises(errors.RefusedError), unreachable.forgetting(ctx, "it"):
        raise errors.RefusedError("401")

    ctx.run.cancelled.set()
    with pytest.raises(CancelledError), unreachable.forgetting(ctx, "it"):
        raise errors.OutcomeUnknownError("Interrupted.")
