"""A Llama-style model on NumPy, so that the example needs no GPU and no large framework."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream


class Model:
    def __init__(self, name: str, commit: str) -> None:
        def download(file: str) -> str:
            return hf_hub_download(name, file, revision=commit)

        self.config = json.loads(Path(download("config.json")).read_text())
        self.tokenizer = Tokenizer.from_file(download("tokenizer.json"))
        stored = Path(download("model.safetensors")).read_bytes()
        self.weights = {
            key.removeprefix("model.").removesuffix(".weight"): _from_bfloat16(tensor)
            for key, tensor in safetensors.deserialize(stored)
        }

    def prompt(self, messages: list[dict[str, str]]) -> list[int]:
        turns = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in messages)
        return self.tokenizer.encode(f"{turns}<|im_start|>assistant\n").ids

    def reply(self, tokens: list[int]) -> Iterator[str]:
        """Yield the text of each likeliest next token, until the model ends its turn."""
        cache, position, decoder = {}, 0, DecodeStream(skip_special_tokens=True)
        while (token := self._next(tokens, position, cache)) != self.config["eos_token_id"]:
            yield decoder.step(self.tokenizer, token) or ""
            tokens, position = [token], position + len(tokens)

    def _next(self, tokens: list[int], position: int, cache: dict) -> int:
        x = self.weights["embed_tokens"][tokens]
        for number in range(self.config["num_hidden_layers"]):
            layer = f"layers.{number}"
            x = x + self._attend(self._norm(x, f"{layer}.input_layernorm"), layer, position, cache)
            h = self._norm(x, f"{layer}.post_attention_layernorm")
            gate, up = (h @ self.weights[f"{layer}.mlp.{n}_proj"].T for n in ("gate", "up"))
            silu = gate * (1 + np.tanh(gate / 2)) / 2
            x = x + (silu * up) @ self.weights[f"{layer}.mlp.down_proj"].T
        return int(np.argmax(self.weights["embed_tokens"] @ self._norm(x[-1], "norm")))

    def _attend(self, x: np.ndarray, layer: str, position: int, cache: dict) -> np.ndarray:
        size = self.config["hidden_size"] // self.config["num_attention_heads"]
        q, k, v = (
            (x @ self.weights[f"{layer}.self_attn.{n}_proj"].T).reshape(len(x), -1, size)
            for n in "qkv"
        )
        places = np.arange(position, position + len(x))
        q, k = self._rotate(q, places), self._rotate(k, places)
        if layer in cache:
            k, v = (np.concatenate(pair) for pair in zip(cache[layer], (k, v), strict=True))
        cache[layer] = k, v
        k, v = (np.repeat(each, q.shape[1] // each.shape[1], axis=1) for each in (k, v))
        scores = np.einsum("qhd,khd->hqk", q, k) / size**0.5
        scores[:, places[:, None] < np.arange(len(k))] = -np.inf
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = np.einsum("hqk,khd->qhd", shares / shares.sum(axis=-1, keepdims=True), v)
        return mixed.reshape(len(x), -1) @ self.weights[f"{layer}.self_attn.o_proj"].T

    def _rotate(self, x: np.ndarray, places: np.ndarray) -> np.ndarray:
        first, second = np.split(x, 2, axis=-1)
        speeds = self.config["rope_theta"] ** -(np.arange(first.shape[-1]) / first.shape[-1])
        angles = np.outer(places, speeds).astype(np.float32)[:, None, :]
        cos, sin = np.cos(angles), np.sin(angles)
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    def _norm(self, x: np.ndarray, name: str) -> np.ndarray:
        mean_square = (x * x).mean(axis=-1, keepdims=True) + self.config["rms_norm_eps"]
        return x / np.sqrt(mean_square) * self.weights[name]


def _from_bfloat16(tensor: dict) -> np.ndarray:
    """A bfloat16 is the upper half of a float32."""
    halves = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32)
    return (halves << 16).view(np.float32).reshape(tensor["shape"])
