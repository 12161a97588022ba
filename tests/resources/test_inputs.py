"""The stored inputs: they spell the very task, and nothing readable in them is a secret."""

import json

import pulumi
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import UnreachableError
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.program import properties
from pulumi_skyserve.resources import catalog, paths
from pulumi_skyserve.resources.contract import UNKNOWN, ProgramInfo, ResourceOptions
from pulumi_skyserve.resources.service import resolve
from pulumi_skyserve.task.document import without
from tests.support.engine import Report, readable, stored

URN = "urn:pulumi:dev::tests::skyserve:index:Service::llm"
REMOTE = {"controller": "https://sky.invalid"}
BASE = {"run": "serve", "ports": 8080, **REMOTE}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(arguments, olds=None, kind="service", ignore=(), **setting):
    at = ProgramInfo(URN, options=ResourceOptions(ignore_changes=ignore), **setting)
    ctx = Context(Report(), no_controller)
    return catalog.handler(kind.title()).check(ctx, stored(olds or {}), arguments, at)


def no_controller(where):
    raise UnreachableError(f"{where} does not answer.")


def through_the_engine(value):
    """What Pulumi does to a value: it drops nulls and `__` names, and has only floats."""
    if isinstance(value, dict):
        kept = {n: v for n, v in value.items() if v is not None and not n.startswith("__")}
        return {name: through_the_engine(item) for name, item in kept.items()}
    if isinstance(value, list):
        return [through_the_engine(item) for item in value]
    return int(float(value)) if type(value) is int else value


def desired(inputs, kind="service"):
    checked = catalog.handler(kind.title()).checked(through_the_engine(stored(inputs)))
    return resolve.desired(kind, checked, None, validate=True)


def some(**choices):
    return st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in choices.items()})


PROBES = [
    "/health",
    {"path": "/$A", "headers": {"Authorization": "Bearer $TOKEN"}},
    {"path": "/", "post_data": {"n": None, "big": 2**60 + 1, "__x": "$TOKEN", "none": {}}},
]
TOP = some(
    envs=[{"A": 1.0}, {"A": "a", "__NV": "1", "COPY": "x hidden-token"}],
    file_mounts=[{"/m": "s3://bucket/$A"}, {"/m": {"name": "b", "store": None}}],
    workdir=[{"url": "https://me:hidden-git@git.invalid/a.git"}],
    config=[{"docker": {"run_options": "-v /a:/a"}}],
    setup=["login hidden-token", "true"],
    num_nodes=[1, 2],
)
SERVICES = st.tuples(
    some(readiness_probe=PROBES, load_balancing_policy=["round_robin"], ports=[8080]),
    st.sampled_from([{}, {"replicas": 2}, {"workers": 2}, {"replica_policy": {"min_replicas": 0}}]),
    st.sampled_from(
        [
            {"ports": 8080},
            {"ports": "8080", "gpus": "L4"},
            {"ports": 8080, "cpus": 2, "any_of": [{"cpus": None}, {"infra": "aws"}]},
        ]
    ),
).map(lambda parts: {"service": parts[0] | parts[1], "resources": parts[2], "run": "serve"})
POOLS = st.sampled_from(
    [
        {"pool": {"workers": 2}},
        {"pool": {"max_workers": 3, "queue_length_threshold": 2}},
        {"service": {"pool": {"workers": 1}, "readiness_probe": "/"}},
    ]
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(SERVICES | POOLS, TOP)
def test_a_task_files_inputs_spell_the_same_task_and_show_no_secret(sections, top):
    document = {**sections, **top, "secrets": {"TOKEN": "hidden-token", "HELD": None}}
    with open("task.yaml", "w") as file:
        json.dump(document, file)
    expected = tasks.parse(document)

    inputs = check({"task_file": "task.yaml", **REMOTE}, kind=expected.kind)

    assert desired(inputs, expected.kind).task.document == expected.document
    assert "hidden-" not in json.dumps(readable(inputs))


@pytest.mark.parametrize(("wanted", "place"), [({"a": None}, "a"), ({"a": [{"b": None}]}, "a.0.b")])
def test_a_check_that_would_lose_its_expected_null_is_refused(wanted, place):
    arguments = {"checks": [{"json": None, "post_data": {"stop": None}}, {"json": wanted}]}

    with pytest.raises(pulumi.RunError, match=rf"checks\[1\].json expects None at {place}, "):
        properties.build("skyserve:index:Service", "llm", arguments, (), pulumi.ResourceOptions())


def test_each_secret_has_a_property_of_its_own():
    arguments = BASE | {
        "secrets": {"A": "hidden-a", "B": "hidden-b"},
        "envs": {"C": "hidden-c", "PLAIN": "shown"},
        "checks": [{"path": "/shown", "headers": {"X.Key": "hidden-d"}}],
        "triggers": {"by": ["shown", "hidden-e"]},
        "setup": "login hidden-a",
    }
    inputs = check(arguments, wrapped=(("envs", "C"), ("triggers", "by", "1")))

    holders = [name for name, value in stored(inputs).items() if "hidden-" in json.dumps(value)]
    assert sorted(holders) == [
        *('secret:checks.0.headers["X.Key"]', "secret:envs.C", "secret:secrets.A"),
        *("secret:secrets.B", "secret:triggers.by.1", "setup"),
    ]
    assert "hidden-" not in json.dumps(readable(inputs))
    assert readable(inputs)["envs"] == {"C": "[secret]", "PLAIN": "shown"}
    assert desired(inputs).task.secrets == arguments["secrets"]


def allows(planned, actual):
    """Whether a saved plan with the first value lets an update have the second."""
    if isinstance(planned, dict) and isinstance(actual, dict):
        return planned.keys() == actual.keys() and all(
            allows(planned[k], actual[k]) for k in actual
        )
    if isinstance(planned, list) and isinstance(actual, list):
        return len(planned) == len(actual) and all(map(allows, planned, actual))
    return planned in (UNKNOWN, actual)


@pytest.mark.parametrize("secret", [False, True])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        (("envs", "UP"), "http://up"),
        (("envs",), {"UP": "http://up", "MORE": "1"}),
        (("secrets", "KEY"), "hidden"),
        (("secrets",), {"KEY": "hidden", "MORE": "also hidden"}),
        (("resources", "infra"), "gcp"),
        (("resources",), {"infra": "gcp"}),
        (("file_mounts", "/data"), "s3://bucket"),
        (("workdir",), "."),
        (("workdir",), {"url": "https://git.invalid/a.git"}),
        (("replicas",), 3),
        (("ports",), 9000),
        (("readiness_probe",), {"path": "/", "headers": {"Key": "hidden"}}),
        (("checks",), [{"headers": {"Key": "hidden"}}]),
        (("controller",), "https://other.invalid"),
        (("triggers",), [1]),
    ],
)
def test_what_a_preview_checked_allows_whatever_an_unknown_becomes(tmp_path, key, value, secret):
    policy = {"replica_policy": {"min_replicas": 1}}
    filed = {"service": policy, "resources": {"ports": 8080, "cloud": "aws"}, "envs": {"A": "a"}}
    (tmp_path / "task.yaml").write_text(json.dumps(filed | {"secrets": {"B": "filed secret"}}))

    def checked(leaf, wrapped):
        arguments = {key[0]: {key[1]: leaf} if key[1:] else leaf}
        arguments = {"task_file": "task.yaml", "run": "serve", **REMOTE, **arguments}
        return stored(check(arguments, late=(key,), wrapped=wrapped))

    planned, actual = checked(UNKNOWN, ()), checked(value, (key,) if secret else ())

    assert allows(planned, actual), (planned, actual)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("envs", {"A": "old", "GONE": "old"}),
        ("envs.A", {"A": "old", "NEW": "new"}),
        ('envs["NEW"]', {"A": "new"}),
        ("envs[*]", {"A": "old", "GONE": "old"}),
    ],
)
def test_ignore_changes_reaches_into_the_task_file(tmp_path, path, expected):
    (tmp_path / "task.yaml").write_text("envs: {A: old, GONE: old}")
    olds = check(BASE | {"task_file": "task.yaml"})
    (tmp_path / "task.yaml").write_text("envs: {A: new, NEW: new}")

    assert check(BASE | {"task_file": "task.yaml"}, olds, ignore=(path,))["envs"] == expected


def test_an_ignored_secret_keeps_its_value_and_its_placeholder_is_never_deployed():
    olds = check(BASE | {"envs": {"KEY": "hidden-old"}}, wrapped=(("envs", "KEY"),))
    copied = BASE | {"envs": stored(olds)["envs"]}

    kept = check(copied, olds, ignore=("envs",))

    assert desired(kept).task.envs == {"KEY": "hidden-old"}
    assert "hidden-" not in json.dumps(readable(kept))
    with pytest.raises(SkyServeError, match="a replacement isn't told its value"):
        check(copied, ignore=("envs",))


def test_a_path_or_a_value_that_a_policy_changes_is_scanned_and_checked_again(tmp_path):
    for name in ("app", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    inputs = check(BASE | {"workdir": "app"})

    remediated = desired(inputs | {"workdir": "other"})

    assert remediated.task == desired(check(BASE | {"workdir": "other"})).task
    with pytest.raises(SkyServeError, match="replicas: must be at least 0"):
        desired(inputs | {"replicas": -1})


@settings(max_examples=100, derandomize=True)
@given(st.lists(st.text(st.characters(exclude_characters="\\"), min_size=1), min_size=1))
def test_a_path_reads_back(names):
    assert paths.parse(paths.spell(tuple(names))) == tuple(names)


FILED = {
    "service": {"replicas": 1, "readiness_probe": "/"},
    "resources": {"ports": 8080, "cpus": 2},
    "envs": {"A": "a"},
    "file_mounts": {"/bucket": "s3://bucket"},
}


@pytest.mark.parametrize("with_file", [False, True])
@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"replicas": "two"}, "replicas"),
        ({"replicas": -1, "triggers": UNKNOWN}, "replicas"),
        ({"ports": "http"}, "ports"),
        ({"run": ["serve"]}, "run"),
        ({"num_nodes": 0}, "num_nodes"),
        ({"envs": "A=1"}, "envs"),
        ({"envs": {"1 A": "a"}}, "envs.1 ..."),
        ({"resources": {"cpu": 2}}, "resources.cpu"),
        ({"resources": {"any_of": [{"cpus": 1}], "ordered": [{"cpus": 2}]}}, "resources"),
        ({"readiness_probe": {"path": "/", "timeout": 3}}, "readiness_probe.timeout"),
        ({"replica_policy": {"min_replicas": 2, "max_replicas": 1}}, "replica_policy.max_replicas"),
        ({"workdir": "absent"}, "workdir"),
        ({"file_mounts": {"/data": "absent"}}, "file_mounts./data"),
        ({"tls": {"keyfile": "absent", "certfile": "task.yaml"}}, "tls.keyfile"),
    ],
)
def test_a_wrong_argument_is_named_and_the_file_is_not_blamed(tmp_path, wrong, named, with_file):
    (tmp_path / "task.yaml").write_text(json.dumps(FILED))

    with pytest.raises(SkyServeError) as raised:
        check(BASE | ({"task_file": "task.yaml"} if with_file else {}) | wrong)

    assert str(raised.value).startswith(f"argument {named}: ")
    assert "task.yaml" not in str(raised.value)


@pytest.mark.parametrize(
    ("kind", "filed", "arguments", "error"),
    [
        ("pool", {"pool": {"workers": 1}}, {"workers": "two"}, r"^argument workers: [^:]*$"),
        ("pool", {"service": {"pool": {}}}, {"workers": -1}, r"^argument workers: [^:]*$"),
        ("service", {"resources": {"cpu": 2}}, {"resources": {"cpus": 2}}, "^t: resources.cpu: "),
        ("service", {"envs": ["A"]}, {"envs": {"B": "b"}}, "^t: envs: "),
        ("service", FILED | {"workdir": "absent"}, {"replicas": 1}, "^t: workdir: "),
        (
            "service",
            {"service": {"replcas": 1}},
            {"num_nodes": 0},
            r"^argument num_nodes: .* Also, t: service\.replcas: ",
        ),
    ],
)
def test_each_fault_is_laid_at_its_own_source(tmp_path, kind, filed, arguments, error):
    (tmp_path / "t").write_text(json.dumps(filed))

    with pytest.raises(SkyServeError, match=error):
        check({"task_file": "t", **REMOTE, **arguments}, kind=kind)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(-9, 9), st.sampled_from([0, 2**53, -(2**53), 2**64]))
def test_an_integer_is_deployed_as_written_or_refused(offset, around):
    number = around + offset
    arguments = BASE | {"readiness_probe": {"path": "/", "post_data": {"seed": number}}}

    if abs(number) < 2**53:
        assert desired(check(through_the_engine(arguments))).task.probe.post_data["seed"] == number
    else:
        with pytest.raises(SkyServeError, match=r"readiness_probe\.post_data\.seed: .* Quote it"):
            check(through_the_engine(arguments))


@pytest.mark.parametrize("name", catalog.HANDLERS)
def test_every_type_refuses_a_rounded_number(name):
    with pytest.raises(SkyServeError, match=r"argument triggers\.0: .* Quote it"):
        catalog.handler(name).check(
            Context(Report()), {}, {"triggers": [2.0**60]}, ProgramInfo(URN)
        )


@pytest.mark.parametrize(
    ("key", "place"),
    [
        (("envs", "KEY"), lambda key: {"envs": {"KEY": key, "PLAIN": "a"}}),
        (("triggers", "1"), lambda key: {"triggers": ["a", key]}),
        (("checks", "0", "post_data"), lambda key: {"checks": [{"post_data": key}]}),
        (("resources", "labels", "k"), lambda key: {"resources": {"labels": {"k": key}}}),
    ],
)
def test_another_resources_secret_has_a_property_that_the_preview_reserved(key, place):
    inputs = check(BASE | place('"hidden"'), late=(key,), wrapped=(key,))

    holders = [name for name, value in stored(inputs).items() if "hidden" in json.dumps(value)]
    assert holders == [f"secret:{paths.spell(key)}"]
    assert "hidden" not in json.dumps(readable(inputs))
    arguments = catalog.handler("Service").checked(stored(inputs)).arguments
    assert without(arguments, "pins") == BASE | place('"hidden"')
    for wrapped in ((), (key,)):
        planned = check(BASE | place(UNKNOWN), late=(key,), wrapped=wrapped)
        assert allows(stored(planned), stored(inputs))
