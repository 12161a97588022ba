"""The Lua that Envoy runs: the files beside this one, and the tables that they use."""

import functools
import json
import re
from collections.abc import Mapping, Sequence
from importlib import resources

from pulumi_skyserve.model.gateway import MODEL_BYTES, Key

BODY_BYTES = 32 << 20
CLUSTER_HEADER = "x-skyserve-cluster"


@functools.cache
def source(*names: str) -> str:
    return "".join((resources.files(__package__) / f"{name}.lua").read_text() for name in names)


def tables(keys: Sequence[Key], clusters: Mapping[str, str]) -> str:
    """Declare the keys by their digests, and the models by their names."""
    known = {
        key.digest: {
            "name": key.name,
            "owner": key.owner,
            "models": False if key.models is None else dict.fromkeys(key.models, True),
        }
        for key in keys
    }
    models = {
        name: {
            "cluster": cluster,
            "json": json.dumps(
                {"id": name, "object": "model", "created": 0, "owned_by": "skyserve"}
            ),
        }
        for name, cluster in clusters.items()
    }
    values = {
        "KEYS": known,
        "MODELS": models,
        "BODY_BYTES": BODY_BYTES,
        "MODEL_BYTES": MODEL_BYTES,
        "CLUSTER_HEADER": CLUSTER_HEADER,
    }
    return "".join(f"local {name} = {literal(value)}\n" for name, value in values.items())


def literal(value: object) -> str:
    """A value as Lua source. Text stays text, whatever is in it."""
    if isinstance(value, dict):
        return "{" + ",".join(f"[{literal(k)}]={literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, str):
        escaped = re.sub(rb"[^\w ./:-]", lambda byte: b"\\%03d" % byte[0][0], value.encode())
        return f'"{escaped.decode()}"'
    return json.dumps(value)
