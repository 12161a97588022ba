"""Chat at POST /v1/chat/completions, whole or streamed, in the shape of OpenAI's API."""

import argparse
import hmac
import itertools
import json
import os
import time
import uuid
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Replicas may share a few cores.

from model import Model

MODEL, KEY = os.environ["SKYSERVE_MODEL"], f"Bearer {os.environ['API_KEY']}".encode()
SYSTEM = {"role": "system", "content": os.environ["SYSTEM_PROMPT"]}
MAX_TOKENS = int(os.environ.get("MAX_TOKENS", "40"))
MAX_PROMPT_TOKENS = int(os.environ.get("MAX_PROMPT_TOKENS", "2048"))

model = Model(MODEL, os.environ["SKYSERVE_MODEL_REVISION"])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(200 if self.path == "/health" else 404, {"model": MODEL})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), KEY):
            self.reply(401, {"error": {"message": "Send the API key as a bearer token."}})
            return
        try:
            asked = json.loads(body)
            messages = [{key: m[key] for key in ("role", "content")} for m in asked["messages"]]
            most = max(1, min(int(asked.get("max_tokens") or MAX_TOKENS), MAX_TOKENS))
        except (KeyError, TypeError, ValueError):
            self.reply(400, {"error": {"message": "Send JSON with a list of `messages`."}})
            return
        prompt = model.prompt([SYSTEM, *messages])
        if len(prompt) > MAX_PROMPT_TOKENS:
            self.reply(400, {"error": {"message": "The prompt is too long."}})
            return
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": MODEL}
        pieces = itertools.islice(model.reply(prompt), most)
        if asked.get("stream"):
            self.stream({**head, "object": "chat.completion.chunk"}, pieces, most)
            return
        texts = list(pieces)
        message = {"role": "assistant", "content": "".join(texts)}
        choice = {"index": 0, "message": message, "finish_reason": reason(len(texts), most)}
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(texts)}
        usage["total_tokens"] = len(prompt) + len(texts)
        self.reply(200, {**head, "object": "chat.completion", "choices": [choice], "usage": usage})

    def stream(self, head: dict, pieces: Iterator[str], most: int) -> None:
        def send(delta: dict, finish_reason: str | None = None) -> None:
            chunk = {
                **head,
                "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}],
            }
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        send({"role": "assistant"})
        count = 0
        for text in pieces:
            send({"content": text})
            count += 1
        send({}, reason(count, most))
        self.wfile.write(b"data: [DONE]\n\n")

    def reply(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def reason(count: int, most: int) -> str:
    return "length" if count == most else "stop"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    # On SkyPilot the load balancer is on another machine. Locally it is on this one.
    host = "127.0.0.1" if os.environ.get("SKYPILOT_NODE_IPS") == "127.0.0.1" else ""
    ThreadingHTTPServer((host, parser.parse_args().port), Handler).serve_forever()
