"""The examples and the demo, as users run them. The tutorial's test runs `examples/chat`."""

import math
import shutil
import subprocess
import sys

import httpx
import pytest

from tests.support import ROOT, machine

pytestmark = pytest.mark.slow


def deploy(stack, example):
    shutil.copytree(
        ROOT / "examples" / example,
        stack.folder,
        dirs_exist_ok=True,
        ignore=lambda *_: ["Pulumi.yaml"],
    )
    stack.up()
    return stack.outputs()


def test_the_demo_deploys_hello_and_leaves_nothing(tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/demo.py"], capture_output=True, text=True, check=False
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "-> Hello from version 2." in done.stdout
    assert "drift: the live task differs in replicas" in done.stdout
    assert done.stdout.rstrip().endswith("has stopped.")


def test_the_embedding_model_tells_like_from_unlike(stack, pinning):
    endpoint = deploy(stack, "embeddings")["endpoint"]
    texts = [
        "A cat sits on the mat.",
        "A kitten is resting on a rug.",
        "Interest rates rose again.",
    ]

    reply = httpx.post(
        f"{endpoint}/v1/embeddings", json={"input": texts}, trust_env=False, timeout=60
    )

    cat, kitten, rates = (item["embedding"] for item in reply.json()["data"])
    assert len(cat) == 384
    commit = httpx.get(f"{endpoint}/health", trust_env=False).json()["commit"]
    assert f"model: Xenova/all-MiniLM-L6-v2@main → {commit[:7]}" in stack.transcript
    assert math.dist(cat, kitten) < 0.8 * math.dist(cat, rates)
    assert machine.command_json("status")[0]["ready_replicas"] == 2


def test_the_batch_pool_runs_its_job(stack):
    deploy(stack, "batch-pool")
    machine.command("jobs", "submit", "batch", "--", "python3", "count.py", "the", "quick", "fox")
    assert machine.command("jobs", "logs", 1).stdout == "2 words\n"


def test_recycling(stack):
    assert deploy(stack, "recycle")["first"] == 1
    stack.run("config", "set", "first", "now")
    stack.up()
    assert (stack.outputs()["first"], stack.outputs()["second"]) == (3, 2)
