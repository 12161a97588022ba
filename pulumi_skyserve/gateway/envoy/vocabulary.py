"""The names and small forms that the parts of Envoy's configuration share."""

from typing import Any

Json = dict[str, Any]

#: The cluster that leads to the agent.
AGENT = "agent"
#: Where our filters and endpoints keep their metadata. The Lua scripts name it too.
NAMESPACE = "skyserve"
#: What `affinity.py` adds to a cluster's name, for its twin and for the composite of the two.
HASHED, HASHED_FIRST = "-hashed", "-hashed-first"
#: Where one gateway asks another for a route's load.
LOAD_PATH = "/pulumi-skyserve/load"
#: An answer with this header has Envoy send the request again, after as many seconds as it says.
RETRY_HEADER = "x-skyserve-retry"


def typed(message: str, /, **fields: Any) -> Json:
    return {"@type": f"type.googleapis.com/envoy.{message}", **fields}


def from_agent() -> Json:
    """A source that asks the agent, which answers only once it has something new."""
    source = {
        "api_type": "REST",
        "transport_api_version": "V3",
        "cluster_names": [AGENT],
        "refresh_delay": "0.05s",
        "request_timeout": "86400s",
    }
    return {
        "resource_api_version": "V3",
        "api_config_source": source,
        "initial_fetch_timeout": "0s",
    }
