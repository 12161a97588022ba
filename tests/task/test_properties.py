import contextlib
import json

import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pulumi_skyserve import task
from pulumi_skyserve.client.skypilot.translation.normal_form import to_skypilot
from pulumi_skyserve.task.document import replaced
from pulumi_skyserve.task.text import encoding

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


@settings(quick, max_examples=500)
@given(mutants)
def test_a_mutant_is_refused_or_has_a_stable_normal_form(document):
    with contextlib.suppress(task.TaskError):
        check_normal_form(document)


@quick
@given(mutants, st.sampled_from(["ports", "envs", "secrets", "resources", "workers"]), values)
def test_lenient_entry_points_raise_only_task_errors(document, name, value):
    with contextlib.suppress(task.TaskError):
        assert task.facts(task.from_stored(document))["kind"]
    with contextlib.suppress(task.TaskError):
        merged = task.merge(document, {name: value}, task.kind_of(document) or "service")
        assert task.facts(task.parse(merged, partial=True))["kind"]


@quick
@given(
    st.integers(0, len(RICH)), st.integers(0, 9), st.binary(max_size=6) | awkward.map(str.encode)
)
def test_damaged_bytes_raise_only_task_errors(start, length, junk):
    data = RICH.encode()
    with contextlib.suppress(task.TaskError, UnicodeDecodeError):
        check_normal_form(task.loads(encoding.decode(data[:start] + junk + data[start + length :])))
