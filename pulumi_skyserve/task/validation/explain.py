"""Checks a document against the schema, with messages that quote none of its values."""

import fnmatch
from typing import Any

import pydantic

from pulumi_skyserve.task import variables
from pulumi_skyserve.task.document import Document, Key
from pulumi_skyserve.task.errors import MOST_PROBLEMS, Problem, nearest
from pulumi_skyserve.task.validation import keys

# Most specific first, since `*` also matches dots.
_SECTIONS: dict[str, type[keys.Section]] = {
    "": keys.TaskFile,
    "service": keys.Service,
    "service.readiness_probe": keys.ReadinessProbe,
    "service.replica_policy": keys.ReplicaPolicy,
    "service.load_balancer": keys.LoadBalancer,
    "service.tls": keys.Tls,
    "pool": keys.Pool,
    "resources": keys.Resources,
    "job": keys.Job,
    "workdir": keys.GitWorkdir,
    "service.pool": keys.Pool,
    "file_mounts.*": keys.Storage,
    "managed_secrets.*": keys.ManagedSecret,
    "*.accelerator_args": keys.AcceleratorArgs,
    "*.autostop": keys.Autostop,
    "*._docker_login_config": keys.DockerLogin,
    "resources.*": keys.Candidate,
}
_RETIRED = {
    "experimental": "Its `config_overrides` are now the top-level `config`.",
    "spot_recovery": "Remove it: SkyServe replaces lost replicas by itself.",
    "auto_restart": "Remove it: SkyServe always restarts replicas.",
    "qps_upper_threshold": "Use `target_qps_per_replica`.",
    "qps_lower_threshold": "Use `target_qps_per_replica`.",
}
#: The keys of a Kubernetes probe, in lower case and without `_`, and SkyPilot's equivalents.
_KUBERNETES = {
    "periodseconds": "endpoint_probe_interval_seconds",
    "period": "endpoint_probe_interval_seconds",
    "intervalseconds": "endpoint_probe_interval_seconds",
    "interval": "endpoint_probe_interval_seconds",
    "failurethreshold": "consecutive_failure_threshold_timeout",
    "httpget": "path",
    "httpheaders": "headers",
}
_CAUSES = {
    "missing": "is required. Add it.",
    "string_type": "must be a string. Put it in quotes.",
    "int_type": "must be a whole number, without quotes.",
    "float_type": "must be a number, without quotes.",
    "bool_type": "must be true or false, without quotes.",
    "dict_type": "must be a map of keys to values.",
    "model_type": "must be a map of keys to values.",
    "list_type": "must be a list.",
    "greater_than": "must be above {gt:g}.",
    "greater_than_equal": "must be at least {ge:g}.",
    "less_than_equal": "must be at most {le:g}.",
    "string_too_short": "must not be empty.",
    "too_short": "must not be empty.",
    "too_long": "takes only one entry.",
}


def problems(document: Document, *, partial: bool) -> list[Problem]:
    """Every key that is unknown or has the wrong shape."""
    try:
        keys.TaskFile.model_validate(document)
    except pydantic.ValidationError as failure:
        errors = failure.errors(include_url=False)
        # A misspelled key also shows up as a missing one, so the spelling comes first.
        errors.sort(key=lambda error: error["type"] != "extra_forbidden")
        firm = [error for error in errors if not (partial and _awaits_a_value(error))]
        return [_explain(error) for error in firm[:MOST_PROBLEMS]]
    return []


def _awaits_a_value(error: Any) -> bool:
    if error["type"] == "value_error":
        cause = error["ctx"]["error"]
        inner = cause.key if isinstance(cause, Problem) else ()
        texts = [v for v in (error["input"], *error["loc"][-2:], *inner) if isinstance(v, str)]
        return any(variables.UNKNOWN in text or variables.USE.search(text) for text in texts)
    return bool(error["type"] == "missing")


def _explain(error: Any) -> Problem:
    key = tuple(str(name) for name in error["loc"] if name != "[key]")
    context = error.get("ctx", {})
    if error["type"] == "extra_forbidden":
        return Problem(key, f"unknown key. {_advice(key)}")
    if error["type"] == "value_error":
        cause = context["error"]
        return Problem(key + cause.key if isinstance(cause, Problem) else key, str(cause))
    cause = _CAUSES.get(error["type"], "has the wrong type.").format(**context)
    if error["type"].endswith("_type") and str(error["input"]).startswith("$"):
        cause += " A variable can stand only for text."
    return Problem(key, cause)


def _advice(key: Key) -> str:
    parent, name = ".".join(key[:-1]), key[-1]
    if name in _RETIRED:
        return _RETIRED[name]
    section = next(s for at, s in _SECTIONS.items() if fnmatch.fnmatchcase(parent, at))
    known = [choice for choice in section.key_names() if not choice.startswith("_")]
    for at, other in _SECTIONS.items():
        if "*" not in at and name in other.key_names():
            return f"It belongs under `{at}`." if at else "It belongs at the top level."
    borrowed = _KUBERNETES.get(name.replace("_", "").lower())
    if guess := borrowed if borrowed in known else nearest(name, known):
        return f"Did you mean `{guess}`?"
    return f"The keys here are {', '.join(known)}."
