import pytest

from pulumi_skyserve import task
from pulumi_skyserve.task import views
from tests.task.helpers import SERVICE, parsed, refusal, resources, service

POOL = "pool: {workers: 1}\n"
MULTI_HOST = "accelerator_args: {multi_host: true}"


def policy(keys):
    return service(f"replica_policy: {{min_replicas: 2, {keys}}}")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("run: a", "no `service` or `pool`"),
        (SERVICE + POOL, "both `service` and `pool`"),
        (SERVICE + "setpu:", "setpu: unknown key. Did you mean `setup`?"),
        (SERVICE + "replicas: 2", "It belongs under `service`"),
        (SERVICE + "experimental: {}", "top-level `config`"),
        (SERVICE + "num_nodes: 0", "num_nodes: must be at least 1"),
        (SERVICE + "run: [a]", "run: must be a string"),
        (SERVICE + "envs: {A: }", "envs.A: has no value"),
        (SERVICE + "envs: {1A: b}", "envs.1A: is not a valid name"),
        (SERVICE + 'envs: {A: "\\0"}', "NUL"),
        (SERVICE + "envs: {SKYSERVE_PORT: 81}", "is set for you"),
        (SERVICE + "envs: {SKYPILOT_DOCKER_SERVER: a}", "SKYPILOT_DOCKER_PASSWORD"),
        (SERVICE + "secrets: [TOKEN]", "secrets.0: must be `secrets:NAME`"),
        (SERVICE + "secrets: {'secrets:A': b}", "takes no value"),
        (SERVICE + "workdir: {ref: main}", "workdir.url: is required"),
        (SERVICE + "file_mounts: {/a.b: {sorce: x}}", "Did you mean `source`?"),
        (SERVICE + "file_mounts: {/a: {mode: cpy}}", "Did you mean `COPY`?"),
        (SERVICE + "file_mounts: {/a: 3}", "a storage map"),
        (SERVICE + "volumes: {data: v}", "must start with `/` or `~`"),
        (SERVICE + "inputs: {a: 1, b: 2}", "only one entry"),
        (service("replicas: -1"), "service.replicas: must be at least 0"),
        (service("replicas: true"), "whole number"),
        (service("replicas: $N") + "envs: {N: 2}", "whole number"),
        (service("replicas: 1, workers: 1"), "can't go with `workers`"),
        (service("replicas: 1, replica_policy: {min_replicas: 1}"), "`replica_policy`"),
        (service("ports: '80'"), "service.ports: must be a whole number"),
        (service("ports: 81"), "must open 81"),
        (service("readiness_probe: health"), "must start with a slash"),
        (service("readiness_probe: {pth: /}"), "Did you mean `path`?"),
        (service("readiness_probe: {path: /, post_data: '{a'}"), "valid JSON"),
        (service("readiness_probe: {path: /, headers: {A: 1}}"), "headers.A: must be a string"),
        (service("load_balancing_policy: Round_Robin"), "Did you mean `round_robin`?"),
        (service("load_balancing_policy: instance_aware_least_load"), "each need the other"),
        (service("tls: {keyfile: k}"), "tls.certfile: is required"),
        (policy("auto_restart: true"), "auto_restart: unknown key"),
        (policy("max_replicas: 1"), "at least `min_replicas`"),
        (policy("max_replicas: 3"), "target_qps_per_replica: is required"),
        (policy("target_qps_per_replica: 1"), "max_replicas: is required"),
        (policy("max_replicas: 3, target_qps_per_replica: {L4: 1}"), "each need the other"),
        (policy("max_replicas: 3, target_qps_per_replica: {A100-80GB: 1}"), "A100-80GB: must"),
        (policy("dynamic_ondemand_fallback: true"), "use_spot"),
        (policy("spot_placer: dynamic_fallback"), "use_spot"),
        ("service: {}", "resources.ports: must name the port"),
        ("service: {}\nresources: {ports: 80-81}", "multiple ports"),
        ("service: {}\nresources: {ports: 65536}", "1 to 65535"),
        (resources("any_of: [{}, {ports: 81}]"), "the same port"),
        (resources("any_of: [{}], ordered: [{}]"), "not both"),
        (resources("any_of: [{any_of: []}]"), "any_of.0.any_of: unknown key"),
        (resources("any_of: [{accelerators: [L4]}]"), "one accelerator"),
        (resources("any_of: [{use_spot: true}, {}]"), "use_spot: must be the same"),
        (resources("gpus: L4, accelerators: L4"), "another name"),
        (resources("gpus: {L4, T4}, ordered: [{}]"), "can't go with `ordered`"),
        (resources("gpus: [L4, T4], any_of: [{}]"), "sets an order"),
        (resources("gpus: 'L4:0'"), "above 0"),
        (resources("infra: aws, any_of: [{region: r}]"), "resources.infra: can't go with"),
        (resources("infra: awz"), "Did you mean `aws`?"),
        (resources("infra: aws/a/b/c"), "cloud[/region[/zone]]"),
        (resources("cpus: many"), "resources.cpus"),
        (resources("job_recovery: FAILOVER"), "job_recovery"),
        (resources("spot_recovery: FAILOVER"), "spot_recovery: unknown key"),
        (resources(f"gpus: tpu-v6e-16, {MULTI_HOST}"), "multi_host: needs `accelerators"),
        (resources(f"gpus: 'tpu-v6e-8:2', {MULTI_HOST}"), "multi_host: needs `accelerators"),
        (resources(f"any_of: [{{gpus: tpu-v6e-8}}, {{}}], {MULTI_HOST}"), "multi_host: needs"),
        (resources(f"gpus: tpu-v6e-8, infra: gcp, {MULTI_HOST}"), "is for Kubernetes"),
        (resources("gpus: tpu-v6e-8, accelerator_args: {multi_host: false}"), "only be true"),
        (SERVICE + "job: {wait_for_scheduling_timeout: 0m}", "seconds above 0"),
        (SERVICE + "job: {wait_for_scheduling_timeout: 1.5h}", "seconds above 0"),
        (SERVICE + "job: {wait_for_scheduling_timeout: true}", "seconds above 0"),
        (SERVICE + "job: {timeout: 1}", "job.timeout: unknown key"),
        ("pool: {}", "needs `workers`"),
        ("pool: {workers: 1, min_workers: 1}", "needs `max_workers`"),
        ("pool: {workers: 3, max_workers: 2}", "max_workers: must be at least"),
        ("service: {pool: {workers: 1}, replicas: 1}", "service.replicas: is not for a pool"),
        (POOL + "resources: {ports: 80}", "opens no ports"),
        (POOL + "resources: {accelerators: [L4, T4]}", "`ordered`"),
    ],
)
def test_a_broken_rule_is_named(text, words):
    message = refusal(parsed, text)
    assert message.startswith("t.yaml: ")
    assert words in message


@pytest.mark.parametrize(
    "text",
    [
        SERVICE + "secrets: {T=hunter2: }",
        SERVICE + "secrets: T:hunter2",
        SERVICE + "secrets: [hunter2]",
        SERVICE + "envs: {'T:hunter2': }",
        SERVICE + "secrets: {T: hunter2}\nfile_mounts: {/$T: 3}",
        service("readiness_probe: $T") + "secrets: {T: hunter2}",
        service("readiness_probe: {path: /, headers: {'Key:hunter2': }}"),
        service('readiness_probe: {path: /, headers: {Key: "hunter2\\n"}}'),
    ],
)
def test_errors_contain_no_secret(text):
    assert "hunter2" not in refusal(parsed, text)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (SERVICE, "name: a\nservice: {ports: 80, tls: }\nresources: {ports: ['80', 80]}\nenvs:"),
        (SERVICE, SERVICE + "num_nodes: 1\nfile_mounts: {}\nenvs: {SKYSERVE_PORT: 80}"),
        (SERVICE, service("replicas: 1, load_balancing_policy: least_load, readiness_probe: /")),
        (SERVICE, resources("use_spot: false, disk_size: 256GB, infra: '*', labels: {}")),
        (service("replicas: 2.0"), service("workers: 2")),
        (service("replicas: 2"), policy("max_replicas: 2, target_qps_per_replica: 5")),
        (
            service("readiness_probe: /a"),
            service("readiness_probe: {path: /a, timeout_seconds: 15}"),
        ),
        (
            service("readiness_probe: {path: /, post_data: {a: 1}}"),
            service("""readiness_probe: {path: /, post_data: '{"a": 1}'}"""),
        ),
        (resources("gpus: l4"), resources("accelerators: {L4: 1.0}")),
        (resources("gpus: {L4:1, T4}"), resources("any_of: [{gpus: T4}, {gpus: L4}]")),
        (resources("gpus: [L4, T4]"), resources("ordered: [{gpus: L4}, {gpus: T4}]")),
        (resources("cloud: AWS, region: r"), resources("infra: aws/r/*")),
        (resources("infra: k8s/a/b"), resources("cloud: kubernetes, region: a/b")),
        (resources("cpus: 4, memory: 16+"), resources("cpus: '4.0', memory: 16384MB+")),
        (SERVICE + "envs: {A: true, B: 1.10}", SERVICE + "envs: {A: 'True', B: '1.1'}"),
        (SERVICE + "secrets: {A: }", SERVICE + "secrets: ['secrets:A']"),
        (SERVICE, SERVICE + "job: {wait_for_scheduling_timeout: }"),
        (
            resources(f"gpus: tpu-v6e-8, {MULTI_HOST}"),
            resources(f"gpus: tpu-v6e-8, infra: k8s, {MULTI_HOST}"),
        ),
        (POOL + "run: a", "service: {pool: {min_workers: 1, max_workers: 1}}"),
        ("pool: {workers: 2, max_workers: 3}", "pool: {min_workers: 2, max_workers: 3}"),
    ],
)
def test_spellings_with_one_effect_are_equal(one, other):
    assert parsed(one).document == parsed(other).document


@pytest.mark.parametrize(
    ("one", "other", "keys"),
    [
        (SERVICE, service("replicas: 0"), ["service.replicas"]),
        (SERVICE, SERVICE + "envs: {B: '', A: 1}", ["envs.A", "envs.B"]),
        (SERVICE + "envs: {A: 1}", SERVICE + "envs: {A: 1.0}", ["envs.A"]),
        (SERVICE, resources("gpus: L4"), ["resources.accelerators"]),
        (resources("gpus: [L4, T4]"), resources("gpus: [T4, L4]"), ["resources.ordered"]),
        (
            SERVICE,
            SERVICE + "job: {wait_for_scheduling_timeout: 2H}",
            ["job.wait_for_scheduling_timeout"],
        ),
        (
            resources("gpus: 'tpu-v6e-slice:8'"),
            resources(f"gpus: 'tpu-v6e-slice:8', {MULTI_HOST}"),
            ["resources.accelerator_args.multi_host"],
        ),
        (SERVICE, SERVICE + "workdir: {url: u}", ["workdir"]),
        (SERVICE, SERVICE + "file_mounts: {/d: {name: b}}", ["file_mounts./d"]),
        (SERVICE, service("readiness_probe: /a"), ["service.readiness_probe.path"]),
        (
            SERVICE,
            service("readiness_probe: {path: /, timeout_seconds: 1}"),
            ["service.readiness_probe.timeout_seconds"],
        ),
        (
            SERVICE,
            service("readiness_probe: {path: /, post_data: {}}"),
            ["service.readiness_probe.post_data"],
        ),
        (
            service("readiness_probe: {path: /, post_data: {a: 1}}"),
            service("readiness_probe: {path: /, post_data: {a: true}}"),
            ["service.readiness_probe.post_data"],
        ),
    ],
)
def test_changed_keys(one, other, keys):
    changed = task.changed_keys(parsed(one).document, parsed(other).document)
    assert [".".join(key) for key in changed] == keys


def test_variables_are_substituted_once_and_only_where_skypilot_does():
    result = parsed("""
        envs: {A: $B, B: env, Q: 'say "hi"'}
        secrets: {B: secret, HELD: }
        service:
          readiness_probe: {path: "/$A/${B}/$BB/$HELD/${B:-x}", post_data: '{"q": "$Q"}'}
        resources: {ports: 80, image_id: $B}
        file_mounts: {/$B: s3://$B}
        run: echo $B
    """)
    assert result.probe.path == "/$B/secret/$BB/$HELD/${B:-x}"
    assert result.probe.post_data == {"q": 'say "hi"'}
    assert result.document["file_mounts"] == {"/secret": "s3://secret"}
    assert (result.run, result.candidates[0]["image_id"]) == ("echo $B", "$B")
    assert (result.secrets, result.secret_references) == ({"B": "secret"}, ["HELD"])


def test_a_variable_may_contain_the_whole_body():
    text = service("readiness_probe: {path: /, post_data: $B}") + """envs: {B: '["a"]'}"""
    assert parsed(text).probe.post_data == ["a"]


def test_partial_forgives_only_what_an_argument_could_supply():
    text = "service: {readiness_probe: $P, replica_policy: {max_replicas: 3}}\nenvs: {P: }"
    assert parsed(text, partial=True).port is None
    assert "unknown key" in refusal(parsed, text + "\nrnu: a", partial=True)


def test_views_fill_in_defaults():
    result = parsed(
        resources("gpus: {'L4:0.5', 80GB+}, labels: {a: b}, any_of: [{labels: {c: d}}]")
    )
    assert result.probe == views.Probe("/", 1200, 15, 10, 180, None, {})
    assert result.scaling == views.Scaling(1, 1, None, 300, 1200, 0, 1, [])
    assert (result.port, result.tls, result.stream_timeout_seconds) == (80, None, 120)
    assert result.accelerators == [("80GB+", 1), ("L4", 0.5)]
    assert [c["labels"] for c in result.candidates] == [{"a": "b", "c": "d"}] * 2


def test_a_pool():
    result = parsed("pool: {min_workers: 0, max_workers: 4, queue_length_threshold: 3}\nrun: a")
    assert result.scaling == views.Scaling(0, 4, None, 300, 1200, 0, 3, [])
    assert (result.kind, result.run, result.probe.failure_threshold_seconds) == ("pool", None, 10)
    assert "run: is ignored" in result.warnings[0]
    assert task.facts(result)["readiness_path"] is None


def test_facts_hide_secrets_and_keep_an_idle_target():
    result = parsed("""
        secrets: {T: hunter2}
        resources: {ports: 80}
        service:
          readiness_probe:
            path: /
            headers: {Authorization: Bearer $T, X-Any: written-out, Accept: text/plain}
            post_data: {k: [$T]}
          replica_policy: {min_replicas: 2, max_replicas: 2, target_qps_per_replica: 2.5}
    """)
    facts = task.facts(result)
    assert facts["probe_headers"] == {
        "Authorization": "Bearer [secret]",
        "X-Any": "[secret]",
        "Accept": "text/plain",
    }
    assert facts["post_data"] == {"k": ["[secret]"]}
    assert (facts["target_qps_per_replica"], facts["secret_names"]) == (2.5, ["T"])
    assert "hunter2" not in repr((result, result.probe))
