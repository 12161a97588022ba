import copy
from pathlib import Path

import pytest

from pulumi_skyserve import task
from tests.task.helpers import SERVICE, parsed, refusal, resources, service


@pytest.mark.parametrize(
    ("file", "arguments", "equivalent"),
    [
        ("{}", {"ports": "80", "run": None}, SERVICE),
        ("{}", {"ports": 80, "workdir": Path("app")}, SERVICE + "workdir: app"),
        ("service: {}\nresources: {ports: 90}", {"ports": 80}, SERVICE),
        (
            "service: {ports: 90}\nresources: {any_of: [{ports: [90, 22]}, {ports: 90}]}",
            {"ports": 80},
            "service: {ports: 80}\nresources: {any_of: [{ports: [22, 80]}, {ports: 80}]}",
        ),
        (service("replica_policy: {min_replicas: 3}"), {"replicas": 0}, service("replicas: 0")),
        (service("workers: 3"), {"replica_policy": {"min_replicas": 1}}, SERVICE),
        (
            SERVICE + "envs: {A: , B: b, C: c}",
            {"envs": {"A": 1, "B": "x", "C": None}},
            SERVICE + "envs: {A: 1, B: x, C: c}",
        ),
        (SERVICE + "envs: {T: }", {"secrets": {"T": "t"}}, SERVICE + "secrets: {T: t}"),
        (
            SERVICE + "secrets: ['secrets:A', 'secrets:B']",
            {"secrets": {"A": "a"}},
            SERVICE + "secrets: {A: a, B: }",
        ),
        (
            SERVICE + "file_mounts: {/a: a, /b: b}",
            {"file_mounts": {"/b": "c"}},
            SERVICE + "file_mounts: {/a: a, /b: c}",
        ),
        (
            resources("gpus: T4, cpus: 2, any_of: [{gpus: A10}, {}]"),
            {"resources": {"accelerators": "L4"}},
            resources("gpus: L4, cpus: 2"),
        ),
        (
            resources("cloud: aws, zone: z"),
            {"resources": {"infra": "gcp"}},
            resources("infra: gcp"),
        ),
        (resources("infra: aws/a/z"), {"resources": {"region": "b"}}, resources("infra: aws/b")),
        (resources("infra: aws/a"), {"resources": {"cloud": "gcp"}}, resources("infra: gcp")),
        (
            resources("ordered: [{cpus: 1}]"),
            {"resources": {"any_of": [{"cpus": 2}]}},
            resources("cpus: 2"),
        ),
        ("{}", {"workers": 2}, "pool: {workers: 2}"),
        ("pool: {max_workers: 5, queue_length_threshold: 2}", {"workers": 2}, "pool: {workers: 2}"),
        ("service: {pool: {workers: 2}}", {"max_workers": 4}, "pool: {workers: 2, max_workers: 4}"),
    ],
)
def test_arguments_win(file, arguments, equivalent):
    document, expected = task.loads(file), parsed(equivalent)
    before = copy.deepcopy((document, arguments))
    assert task.parse(task.merge(document, arguments, expected.kind)).document == expected.document
    assert (document, arguments) == before


@pytest.mark.parametrize(
    ("file", "arguments", "kind", "words"),
    [
        ("pool: {workers: 1}", {}, "service", "Use a Pool"),
        (SERVICE, {}, "pool", "Use a Service"),
        (SERVICE, {"envs": ["A"]}, "service", "envs: must be a map"),
        (SERVICE, {"envs": {"A": b"x"}}, "service", "envs.A: is a bytes"),
    ],
)
def test_arguments_that_cannot_apply(file, arguments, kind, words):
    assert words in refusal(task.merge, task.loads(file), arguments, kind)


def test_merging_does_not_hide_a_bad_section():
    merged = task.merge({"envs": "A", "service": 3}, {"envs": {"B": "b"}, "ports": 80}, "service")
    message = refusal(task.parse, merged)
    assert "service: must be a map" in message
    assert "envs: must be a map" in message
