"""The Lua that Envoy runs: the files beside this one, and the tables that they use."""

import functools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path

from pulumi_skyserve.gateway.envoy import refusals
from pulumi_skyserve.gateway.envoy.vocabulary import (
    AGENT,
    HASHED,
    HASHED_FIRST,
    LOAD_PATH,
    RETRY_HEADER,
)
from pulumi_skyserve.model.gateway import MODEL_BYTES, Affinity, Key, key_digest
from pulumi_skyserve.model.lease import LEASE_SECONDS

BODY_BYTES = 32 << 20
#: These name the model's cluster, and that of the share which a request has drawn.
CLUSTER_HEADER, SHARE_HEADER = "x-skyserve-cluster", "x-skyserve-share"
#: This has the hash of a request's conversation.
CONVERSATION_HEADER = "x-skyserve-conversation"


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
        "NO_KEY": _refusal(refusals.NO_KEY),
        "NO_MODEL": _refusal(refusals.NO_MODEL),
    }
    return _declared(values)


def peers(tokens: Iterable[str]) -> str:
    """Declare the routes whose load other gateways may ask for, by their tokens' digests."""
    digests = dict.fromkeys(sorted(map(key_digest, tokens)), True)
    return _declared({"PEERS": digests, "LOAD_PATH": LOAD_PATH, "AGENT": AGENT})


def canary(shares: Mapping[str, Mapping[str, object]], beginnings: Path) -> str:
    """The script that divides each of these models' requests among its shares."""
    values = {"SHARES": shares, "BEGINNINGS": str(beginnings), "LEASE_SECONDS": LEASE_SECONDS}
    return _headers() + _declared(values) + source("sha256", "canary")


def affinity(by_model: Mapping[str, str | Affinity]) -> str:
    """What it has learned of conversations is lost whenever this text changes."""
    table = {
        model: {"header": isinstance(each, Affinity) and each.header.lower()}
        for model, each in by_model.items()
    }
    code = source("json_outline", "conversation", "affinity")
    return _headers() + _declared({"AFFINITIES": table}) + code


def choose_cluster() -> str:
    suffixes = _declared({"HASHED": HASHED, "HASHED_FIRST": HASHED_FIRST})
    return _headers() + suffixes + source("choose_cluster")


def empty_balancer() -> str:
    values = {"RETRY_HEADER": RETRY_HEADER, "RETRY_AFTER": str(refusals.RETRY_AFTER_SECONDS)}
    return _declared(values) + source("empty_balancer")


def _refusal(refusal: refusals.Refusal) -> dict[str, object]:
    return {"headers": {":status": str(refusal.status), **refusal.headers}, "body": refusal.body}


def _headers() -> str:
    return _declared(
        {
            "CLUSTER_HEADER": CLUSTER_HEADER,
            "SHARE_HEADER": SHARE_HEADER,
            "CONVERSATION_HEADER": CONVERSATION_HEADER,
        }
    )


def _declared(values: Mapping[str, object]) -> str:
    return "".join(f"local {name} = {literal(value)}\n" for name, value in values.items())


def literal(value: object) -> str:
    """A value as Lua source. Text stays text, whatever is in it."""
    if isinstance(value, dict):
        return "{" + ",".join(f"[{literal(k)}]={literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ",".join(map(literal, value)) + "}"
    if isinstance(value, str):
        escaped = re.sub(rb"[^\w ./:-]", lambda byte: b"\\%03d" % byte[0][0], value.encode())
        return f'"{escaped.decode()}"'
    return json.dumps(value)
