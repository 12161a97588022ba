import json

import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pulumi_skyserve import task
from pulumi_skyserve.client.skypilot.translation.normal_form import to_skypilot
from pulumi_skyserve.task.document import replaced

quick = settings(
    max_examples=200,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

RICH = """
service:
  readiness_probe: {path: /$A, post_data: {a: [1]}, headers: {H: h}, timeout_seconds: 2}
  replica_policy: {min_replicas: 1, max_replicas: 2, target_qps_per_replica: 1}
  load_balancer: {stream_timeout_seconds: 5}
  tls: {keyfile: k, certfile: c}
  ports: 80
resources:
  ports: [80, 90-92]
  gpus: {L4: 1, tpu-v3-8: }
  labels: {a: b}
  any_of:
    - {infra: k8s/c, image_id: i, autostop: 5, ports: 80}
    - {cloud: aws, region: r, cpus: 2+, memory: 1GB, disk_size: 9, image_id: {r: i}}
envs: {A: a}
secrets: {S: sssss, R: }
managed_secrets: [M, {N: {mount_path: /n}}]
workdir: {url: u, ref: r}
file_mounts: {/a: a, /b: {source: [b], name: n, mode: copy}}
config: {hooks: [{run: r, events: [stop]}]}
"""
POOL = "pool: {workers: 1, max_workers: 3}\nresources: {gpus: L4, region: r}\nsetup: s"

awkward = st.text(st.sampled_from(" \n\t\r#:-'\"\\$A/*=<~0.e\x85\u2028\ufeffé😀"), max_size=8)
words = awkward | st.text(max_size=8) | st.sampled_from(["80", "L4:2", "$S", "null", "<<", "[1]"])
scalars = (
    st.none()
    | st.booleans()
    | st.integers(-2, 300)
    | st.floats(-1e20, 1e20, allow_nan=False)
    | words
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)


def keys_in(value, key=()):
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*key, str(name))
            yield from keys_in(item, (*key, str(name)))


def mutations_of(text):
    document = task.loads(text)
    keys = st.sampled_from(list(keys_in(document)))
    return st.builds(replaced, st.just(document), keys, scalars | values)


mutants = mutations_of(RICH) | mutations_of(POOL)


def check_normal_form(document):
    normal = task.parse(document)
    assert json.loads(json.dumps(normal.document)) == normal.document
    assert task.from_stored(normal.document).document == normal.document
    sent = task.loads(task.dumps(to_skypilot(normal.document)))
    assert task.from_stored(sent).document == normal.document
    assert task.facts(normal)["kind"] == normal.kind
    return normal


def test_the_seeds_are_valid_and_so_are_their_normal_forms():
    for text in (RICH, POOL):
        normal = check_normal_form(task.loads(text))
        assert task.parse(normal.document) == normal
        assert task.parse(to_skypilot(normal.document)) == normal


@quick
@given(st.dictionaries(words, values, max_size=4))
def test_dumps_reads_back(document):
    text = task.dumps(document)
    assert task.loads(text) == document
    assert yaml.safe_load(text) == document


def share_accepted(check, *strategies, examples=200):
    """Run a check on drawn inputs, and give the share of them that the reader accepted."""
    outcomes = []

    @settings(quick, max_examples=examples)
    @given(st.tuples(*strategies))
    def run(arguments):
        outcomes.append(check(*arguments))

    run()
    return sum(outcomes) / len(outcomes)


def is_accepted(document):
    """Whether the document parses. One that does must have a stable normal form."""
    try:
        task.parse(document)
    except task.TaskError:
        return False
    check_normal_form(document)
    return True


def test_a_mutant_is_refused_or_has_a_stable_normal_form():
    assert 0.1 < share_accepted(is_accepted, mutants, examples=500) < 0.9


def test_reading_a_stored_mutant_raises_only_task_errors():
    def check(document):
        try:
            stored = task.from_stored(document)
        except task.TaskError:
            return False
        assert task.facts(stored)["kind"]
        return True

    assert share_accepted(check, mutants) > 0.3


def test_merging_into_a_mutant_raises_only_task_errors():
    def check(document, name, value):
        try:
            merged = task.merge(document, {name: value}, task.kind_of(document) or "service")
            parsed = task.parse(merged, partial=True)
        except task.TaskError:
            return False
        assert task.facts(parsed)["kind"]
        return True

    names = st.sampled_from(["ports", "envs", "secrets", "resources", "workers"])
    assert share_accepted(check, mutants, names, st.none() | values) > 0.03


def test_damaged_bytes_raise_only_task_errors(tmp_path):
    def check(start, length, junk):
        data = RICH.encode()
        (tmp_path / "t.yaml").write_bytes(data[:start] + junk + data[start + length :])
        try:
            document = task.load(tmp_path / "t.yaml")
        except task.TaskError:
            return False
        return is_accepted(document)

    junk = st.binary(max_size=6) | awkward.map(str.encode)
    assert 0.02 < share_accepted(check, st.integers(0, len(RICH)), st.integers(0, 9), junk) < 0.9
