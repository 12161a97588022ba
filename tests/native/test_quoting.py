"""A number or a bool where text is wanted, from a program without our Python classes."""

import threading

import pytest
from pulumi.runtime.proto import provider_pb2

from pulumi_skyserve.native import quoting
from pulumi_skyserve.native.servicer import Servicer
from pulumi_skyserve.resources import secret_properties
from pulumi_skyserve.resources.service.inputs import ServiceInputs
from tests.support.engine import QUICK


@pytest.mark.parametrize("bare", [3.1, 7, True])
@pytest.mark.parametrize(
    ("kind", "place", "arguments"),
    [
        ("Service", "envs.A", lambda v: {"envs": {"A": v}}),
        ("Pool", "envs.A", lambda v: {"envs": {"A": secret_properties.wrap(v)}}),
        ("Service", "secrets.A", lambda v: {"secrets": secret_properties.wrap({"A": v})}),
        ("Service", "headers.A", lambda v: {"readiness_probe": {"path": "/", "headers": {"A": v}}}),
        ("Service", "labels.a", lambda v: {"resources": {"labels": {"a": v}}}),
        ("Service", "workdir.ref", lambda v: {"workdir": {"url": "https://git.test/a", "ref": v}}),
        ("Service", "name", lambda v: {"name": v}),
        ("Service", "checks.0.contains", lambda v: {"checks": [{"contains": v}]}),
        ("Service", "checks.0.headers.A", lambda v: {"checks": [{"headers": {"A": v}}]}),
        ("Service", "checks.0.command.1", lambda v: {"checks": [{"command": ["sleep", v]}]}),
        ("Replica", "service", lambda v: {"service": v}),
        ("MetricsExporter", "services.0", lambda v: {"services": [v]}),
    ],
)
def test_it_is_refused_with_the_advice_to_quote_it(kind, place, arguments, bare):
    request = provider_pb2.CheckRequest(urn=f"urn:pulumi:dev::tests::skyserve:index:{kind}::a")
    request.news.update((QUICK if kind == "Service" else {}) | arguments(bare))

    (failure,) = Servicer("", threading.Event()).Check(request, None).failures

    assert f"{place}: must be a string. Put it in quotes" in failure.reason


def test_numbers_and_bools_pass_where_they_belong():
    check = {"status": 201, "same_as_live": True, "post_data": {"n": 1.5}, "json": {"n": 1}}
    given = {"ports": 80, "wait": False, "triggers": [1.5], "resources": {"cpus": 2}}

    assert quoting.require(ServiceInputs, given | {"checks": [check]}) is None
