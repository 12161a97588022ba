"""`examples/gateway`, with its two real models."""

import math
import shutil

import openai
import pytest

from tests.gateway.test_stack import outputs
from tests.support import ROOT, machine, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.wide]

CHAT, EMBEDDINGS = "HuggingFaceTB/SmolLM2-135M-Instruct", "Xenova/all-MiniLM-L6-v2"


def test_openais_client_reaches_both_models_with_one_key(stack, pinning, gateways):
    for name in ("chat", "embeddings"):
        shutil.copytree(ROOT / "examples" / name, stack.folder.parent / name)
    shutil.copy(ROOT / "examples/gateway/__main__.py", stack.folder)
    stack.run("config", "set", "--secret", "backend_key", "chat-s3cret")
    stack.up()
    client = openai.OpenAI(**outputs(stack), http_client=openai.DefaultHttpxClient(trust_env=False))

    assert [each.id for each in client.models.list()] == [CHAT, EMBEDDINGS]
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    chunks = client.chat.completions.create(model=CHAT, messages=messages, stream=True)
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    texts = ["A cat sits on the mat.", "A kitten rests on a rug.", "Interest rates rose again."]
    reply = client.embeddings.create(model=EMBEDDINGS, input=texts)
    cat, kitten, rates = (each.embedding for each in reply.data)
    assert math.dist(cat, kitten) < 0.8 * math.dist(cat, rates)
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="chat-s3cret").models.list()

    def used():
        found = [key for each in machine.command_json("usage")["services"] for key in each["keys"]]
        return [(each["key"], each["model"], each["requests"], each["errors"]) for each in found]

    wait_until(lambda: used() == [("search", CHAT, 1, 0), ("search", EMBEDDINGS, 1, 0)])
    assert "s3cret" not in stack.transcript + stack.export()
    stack.destroy()
