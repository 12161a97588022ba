"""One program for two stacks. Their controllers, sizes and keys are in their config."""

import os

import pulumi

import pulumi_skyserve as skyserve

config = pulumi.Config()
key = config.require_secret("api_key")
# SkyPilot's load balancer is on another machine than the replicas. The local one is not.
is_local = pulumi.Config("skyserve").get("controller") == "local"
# Production takes only what staging runs. A pull request's plan comes before that, and skips it.
staging = None if os.environ.get("SKIP_PROMOTION") else config.get("promoted_from")

api = skyserve.Service(
    "api",
    task_file="api.yaml",
    promoted_from=pulumi.StackReference(staging).get_output("revision") if staging else None,
    replicas=config.require_int("replicas"),
    envs={"ENVIRONMENT": pulumi.get_stack(), "BIND": "127.0.0.1" if is_local else "0.0.0.0"},
    secrets={"API_KEY": key},
    checks=[
        {"headers": {"Authorization": pulumi.Output.concat("Bearer ", key)}, "contains": "Hello"},
        {"status": 401},
    ],
)
pulumi.export("name", api.name)
pulumi.export("revision", api.revision)
pulumi.export("endpoint", api.endpoint)
