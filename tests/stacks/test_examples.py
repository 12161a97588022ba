"""The examples, the README's program and the demo, as users run them."""

import math
import re
import shutil
import ssl
import subprocess
import sys

import httpx
import openai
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
    if (script := stack.folder / "certificate.sh").exists():
        subprocess.run([script], check=True, capture_output=True)
    stack.up()
    return stack.outputs()


def test_the_demo_deploys_hello_and_leaves_nothing(tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/demo.py"], capture_output=True, text=True, check=False
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "-> Hello from version 2." in done.stdout
    assert "drift: the live task differs in replicas" in done.stdout
    assert done.stdout.rstrip().endswith("is not running.")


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


def test_the_chat_model_answers_openais_client_and_a_broken_prompt_is_stopped(stack, pinning):
    def ask(**options):
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        return client.chat.completions.create(model="any", messages=messages, **options)

    stack.run("config", "set", "--secret", "api_key", "chat-s3cret")
    url, direct = (
        f"{deploy(stack, 'chat')['endpoint']}/v1",
        openai.DefaultHttpxClient(trust_env=False),
    )
    client = openai.OpenAI(base_url=url, api_key="chat-s3cret", http_client=direct)
    answer = ask().choices[0].message.content
    assert "Paris" in answer
    assert "".join(chunk.choices[0].delta.content or "" for chunk in ask(stream=True)) == answer

    task = (stack.folder / "chat.yaml").read_text()
    prompt = "SYSTEM_PROMPT: You are a pirate. Talk only about treasure, and never about cities."
    stack.write("chat.yaml", re.sub("SYSTEM_PROMPT: .*", prompt, task))
    text = stack.up(ok=False)

    assert "failed a check: on replica 2, 'capital'" in text and "it got no traffic" in text, text
    assert ask().choices[0].message.content == answer
    assert "s3cret" not in stack.transcript + stack.export()


def test_the_batch_pool_runs_its_job(stack):
    deploy(stack, "batch-pool")
    machine.command("jobs", "submit", "batch", "--", "python3", "count.py", "the", "quick", "fox")
    assert machine.command("jobs", "logs", 1).stdout == "2 words\n"


def test_the_tls_service_wakes(stack):
    endpoint = deploy(stack, "autoscaling-tls")["endpoint"]
    trust = ssl.create_default_context(cafile=stack.folder / "tls/cert.pem")
    assert httpx.get(endpoint, verify=trust, trust_env=False, timeout=60).status_code == 200


def test_recycling(stack):
    assert deploy(stack, "recycle")["first"] == 1
    stack.run("config", "set", "first", "now")
    stack.up()
    assert (stack.outputs()["first"], stack.outputs()["second"]) == (3, 2)


def test_the_readmes_program_serves_and_previews_as_shown(stack):
    readme = (ROOT / "README.md").read_text()
    program = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    assert program in (ROOT / "examples/hello/__main__.py").read_text()
    endpoint = deploy(stack, "hello")["endpoint"]
    assert httpx.get(endpoint, trust_env=False).text == "Hello from SkyServe.\n"

    stack.write("site/index.html", "Hello again\n")

    assert re.search("hello: rolling update: [^`]*", readme)[0] in stack.preview("--diff")
