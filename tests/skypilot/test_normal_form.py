"""The stored forms here are modelled on SkyPilot 0.14.1's serialisers, not recorded from them."""

import pytest

from pulumi_skyserve import task
from pulumi_skyserve.client.skypilot.translation.normal_form import from_skypilot, to_skypilot
from tests.task.helpers import SERVICE, parsed, resources


def test_a_reserialised_service_equals_its_file():
    login = {f"SKYPILOT_DOCKER_{part}": part for part in ("USERNAME", "PASSWORD", "SERVER")}
    file = {
        "service": {"readiness_probe": "/up", "replicas": 2},
        "resources": {
            "cloud": "AWS",
            "region": "r",
            "ports": 80,
            "gpus": {"L4:1": None, "T4": None},
            "cpus": 4,
            "memory": "16GB+",
            "image_id": "docker:img",
            "autostop": "1h",
        },
        "envs": login,
        "secrets": {"A": "a", "HELD": None},
        "config": {"docker": {"run_options": ["-i"]}, "hooks": [{"run": "x"}]},
        "file_mounts": {"/m": {"source": "s3://b", "mode": "copy"}},
        "_metadata": {"team": "ml"},
    }
    shared = {
        "infra": "aws/r",
        "ports": ["80"],
        "cpus": "4",
        "memory": "16.0+",
        "disk_size": 256,
        "image_id": {"r": "docker:img"},
        "autostop": {"idle_minutes": 60, "down": False},
        "_cluster_config_overrides": {"docker": {"run_options": ["-i"]}},
        "_docker_login_config": {
            "username": "USERNAME",
            "password": "PASSWORD",
            "server": "SERVER",
        },
    }
    stored = {
        "name": "svc",
        "resources": {"any_of": [{**shared, "accelerators": {gpu: 1}} for gpu in ("T4", "L4")]},
        "service": {
            "readiness_probe": {
                "path": "/up",
                "initial_delay_seconds": 1200,
                "timeout_seconds": 15,
            },
            "replica_policy": {"min_replicas": 2},
            "ports": 80,
        },
        "num_nodes": 1,
        "envs": {**login, "SKYSERVE_PORT": "80"},
        "secrets": {"A": "a"},
        "managed_secrets": ["secrets:HELD"],
        "config": {
            "hooks": [{"run": "x", "events": ["stop", "preemption", "down"], "timeout": 3600}]
        },
        "file_mounts": {
            "/m": {"source": "s3://b", "store": "S3", "persistent": True, "mode": "COPY"}
        },
        "volumes": {},
        "_metadata": {"team": "ml", "git_commit": "abc"},
        "_user_specified_yaml": "run: something else",
    }
    assert from_skypilot(stored).document == task.parse(file).document
    assert from_skypilot(stored).document["_metadata"] == {"team": "ml"}


@pytest.mark.parametrize(
    ("asked", "stored", "same"),
    [
        ("image_id: i", "image_id: {null: i}", True),
        ("infra: k8s, image_id: i", "infra: kubernetes, image_id: {null: 'docker:i'}", True),
        (
            "gpus: tpu-v3-8",
            "infra: gcp, gpus: tpu-v3-8, accelerator_args: {runtime_version: tpu-vm-base}",
            True,
        ),
        ("gpus: 80GB+", "any_of: [{gpus: H100}, {gpus: H200}]", True),
        ("gpus: 80GB+", "gpus: 'H100:2'", False),
        ("gpus: L4", "gpus: T4", False),
        ("instance_type: p3", "instance_type: p3, infra: aws", True),
        ("zone: z", "infra: aws/r/z", True),
        ("gpus: L4", "gpus: L4, infra: aws", False),
        ("gpus: [L4, T4]", "gpus: [T4, L4]", False),
    ],
)
def test_what_the_server_inferred_is_no_drift(asked, stored, same):
    document = {**task.loads(resources(stored)), "_user_specified_yaml": resources(asked)}
    assert (from_skypilot(document) == parsed(resources(asked))) is same


def test_stored_tasks_are_neither_substituted_nor_judged():
    stored = {
        "service": {
            "readiness_probe": "/$A",
            "novel": 1,
            "replica_policy": {"min_replicas": 1, "max_replicas": 9},
        },
        "resources": {"infra": "newcloud", "cpus": "lots"},
        "envs": {"A": "a"},
        "future": {"x": [1]},
    }
    result = from_skypilot(stored)
    assert (result.probe.path, result.scaling.max_replicas, result.port) == ("/$A", 9, None)
    assert result.document["service"]["novel"] == 1
    assert result.document["future"] == stored["future"]
    assert result.document["resources"] == stored["resources"]


def test_the_controllers_form_of_a_service():
    assert to_skypilot(parsed(SERVICE).document) == {
        "service": {"ports": 80, "readiness_probe": {"path": "/"}},
        "resources": {"ports": 80},
        "envs": {"SKYSERVE_PORT": "80"},
        "file_mounts": {},
    }


def test_the_controllers_form_of_a_pool():
    sent = to_skypilot(parsed("pool: {workers: 2}\nrun: exit 1").document)
    assert sent == {"service": {"pool": {"workers": 2}}, "run": "true", "file_mounts": {}}


@pytest.mark.parametrize(("ref", "name"), [("main", "GIT_BRANCH"), ("0a1b2c3d", "GIT_COMMIT_HASH")])
def test_a_git_workdir_gets_the_variables_that_make_replicas_clone(ref, name):
    result = parsed(SERVICE + f"workdir: {{url: u, ref: {ref}}}")
    sent = to_skypilot(result.document)
    assert sent["envs"] == {"GIT_URL": "u", name: ref, "SKYSERVE_PORT": "80"}
    assert from_skypilot(sent) == result
