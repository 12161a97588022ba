"""Sentence embeddings at POST /v1/embeddings, in the shape of OpenAI's API."""

import argparse
import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL, COMMIT = os.environ["SKYSERVE_MODEL"], os.environ["SKYSERVE_MODEL_REVISION"]
MAX_TOKENS = 256

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json", revision=COMMIT))
tokenizer.enable_truncation(MAX_TOKENS)
tokenizer.enable_padding()
session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx", revision=COMMIT))


def embed(texts: list[str]) -> list[list[float]]:
    """The mean of each text's token vectors, scaled to length 1."""
    encoded = tokenizer.encode_batch(texts)
    mask = np.array([text.attention_mask for text in encoded], dtype=np.int64)
    feed = {
        "input_ids": np.array([text.ids for text in encoded], dtype=np.int64),
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }
    sums = (session.run(None, feed)[0] * mask[..., None]).sum(axis=1)
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(200 if self.path == "/health" else 404, {"model": MODEL, "commit": COMMIT})

    def do_POST(self) -> None:
        try:
            given = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
            vectors = embed([given] if isinstance(given, str) else given)
        except (KeyError, TypeError, ValueError):
            self.reply(400, {"error": 'Send JSON such as {"input": ["some text"]}.'})
            return
        data = [{"index": i, "embedding": vector} for i, vector in enumerate(vectors)]
        self.reply(200, {"model": MODEL, "data": data})

    def reply(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    # On SkyPilot the load balancer is on another machine. Locally it is on this one.
    host = "127.0.0.1" if os.environ.get("SKYPILOT_NODE_IPS") == "127.0.0.1" else ""
    ThreadingHTTPServer((host, parser.parse_args().port), Handler).serve_forever()
