"""Deploys a service from plain Python, prints its answer, and removes it again."""

import sys
import urllib.request

import pulumi
from pulumi import automation

import pulumi_skyserve as skyserve


def program():
    run = "echo Hello > index.html; exec python3 -m http.server 8080 --bind 127.0.0.1"
    pulumi.export("endpoint", skyserve.Service("hello", run=run, ports=8080).endpoint)


# Pulumi would otherwise start the provider with whichever `python3` is on PATH.
options = automation.LocalWorkspaceOptions(env_vars={"PULUMI_PYTHON_CMD": sys.executable})
stack = automation.create_or_select_stack("dev", "automation", program, opts=options)
endpoint = stack.up().outputs["endpoint"].value
with urllib.request.urlopen(endpoint) as reply:
    print(reply.read().decode(), end="")
# Before CLI 3.181 the SDK refuses `destroy()` for an inline program. An empty one removes all.
stack.up(program=lambda: None)
