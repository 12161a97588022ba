"""A task file may have every key that the lab's SkyPilot knows."""

import json

import pytest

from pulumi_skyserve.task.validation import keys

pytestmark = [pytest.mark.lab, pytest.mark.xdist_group("skylet")]

SCHEMAS = """
import json
from sky.utils import schemas
names = ("task", "service", "resources", "storage")
print(json.dumps({name: getattr(schemas, f"get_{name}_schema")() for name in names}))
"""
SECTIONS = {
    "task": keys.TaskFile,
    "task.job": keys.Job,
    "task.workdir": keys.GitWorkdir,
    "service": keys.Service,
    "service.readiness_probe": keys.ReadinessProbe,
    "service.replica_policy": keys.ReplicaPolicy,
    "service.load_balancer": keys.LoadBalancer,
    "service.pool": keys.Pool,
    "service.tls": keys.Tls,
    "resources": keys.Resources,
    "resources.accelerator_args": keys.AcceleratorArgs,
    "resources.autostop": keys.Autostop,
    "storage": keys.Storage,
}


def properties(schema):
    forms = [schema, *schema.get("anyOf", ())]
    return next(form["properties"] for form in forms if "properties" in form)


def test_no_key_of_skypilots_is_unknown(lab):
    schemas = json.loads(lab.sky(SCHEMAS).splitlines()[-1])
    unknown = []
    for path, section in SECTIONS.items():
        root, _, inner = path.partition(".")
        theirs = properties(properties(schemas[root])[inner] if inner else schemas[root])
        unknown += [f"{path}.{name}" for name in theirs if name not in section.key_names()]
    assert unknown == []
