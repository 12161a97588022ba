"""The program of "Give a team a key", with its two real models and OpenAI's client."""

import math
import shutil

import openai
import pytest

from tests.docs import pages
from tests.gateway.test_stack import outputs
from tests.support import ROOT, machine, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.wide]

CHAT, EMBEDDINGS = "chat", "embed"


def test_openais_client_reaches_both_models_with_one_key(stack, pinning, gateways):
    for name in ("chat", "embeddings"):
        shutil.copytree(ROOT / "examples" / name / "app", stack.folder / name)
    stack.write("__main__.py", pages.file("give-a-team-a-key", "__main__.py"))
    stack.run("config", "set", "--secret", "backend_key", "chat-s3cret")
    stack.up()
    made, direct = outputs(stack), openai.DefaultHttpxClient(trust_env=False)
    client = openai.OpenAI(
        base_url=f"{made['url']}/v1", api_key=made["support_key"], http_client=direct
    )

    assert [each.id for each in client.models.list()] == [CHAT, EMBEDDINGS]
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    chunks = client.chat.completions.create(model=CHAT, messages=messages, stream=True)
    answer = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    whole = client.chat.completions.create(model=CHAT, messages=messages)
    assert "Paris" in answer and whole.choices[0].message.content == answer
    texts = ["A cat sits on the mat.", "A kitten rests on a rug.", "Interest rates rose again."]
    reply = client.embeddings.create(model=EMBEDDINGS, input=texts)
    cat, kitten, rates = (each.embedding for each in reply.data)
    assert math.dist(cat, kitten) < 0.8 * math.dist(cat, rates)
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="chat-s3cret").models.list()

    def used():
        found = [key for each in machine.command_json("usage")["services"] for key in each["keys"]]
        return [(each["key"], each["model"], each["requests"], each["errors"]) for each in found]

    wait_until(lambda: used() == [("support", CHAT, 2, 0), ("support", EMBEDDINGS, 1, 0)])
    assert "s3cret" not in stack.transcript + stack.export()
    stack.destroy()
