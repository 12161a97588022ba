import pytest

from pulumi_skyserve import task

PORTS = {"resources": {"ports": 80}}


@pytest.mark.parametrize(
    "document",
    [
        lambda n: {"service": {"replicas": n}, **PORTS},
        lambda n: {"service": {"replica_policy": {"min_replicas": n}}, **PORTS},
        lambda n: {
            "service": {"replica_policy": {"min_replicas": 1, "num_overprovision": n}},
            **PORTS,
        },
        lambda n: {"service": {}, "num_nodes": n, **PORTS},
        lambda n: {"pool": {"workers": n}},
        lambda n: {"pool": {"min_workers": 1, "max_workers": n}},
    ],
)
def test_a_count_has_a_limit(document):
    task.parse(document(10_000))
    with pytest.raises(task.TaskError, match="at most 10000"):
        task.parse(document(1_000_000_000))
