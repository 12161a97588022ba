"""A language model of random weights, by default a few thousand, which llama.cpp can serve."""

import gguf
import numpy as np

HEAD_WIDTH = 32


def write(path, width=HEAD_WIDTH, layers=1, context=256):
    tokens = [b"<unk>", b"<s>", b"</s>", *(b"<0x%02X>" % byte for byte in range(256)), b"word"]
    kinds = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2]
    kinds += [*[gguf.TokenType.BYTE] * 256, gguf.TokenType.NORMAL]
    model = gguf.GGUFWriter(path, "llama")
    model.add_block_count(layers)
    model.add_context_length(context)
    model.add_embedding_length(width)
    model.add_feed_forward_length(width)
    model.add_head_count(width // HEAD_WIDTH)
    model.add_layer_norm_rms_eps(1e-5)
    model.add_tokenizer_model("llama")
    model.add_token_list(tokens)
    model.add_token_scores([0.0] * len(tokens))
    model.add_token_types(kinds)

    square = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {
        **dict.fromkeys(("token_embd", "output"), (len(tokens), width)),
        "output_norm": (width,),
    }
    for layer in range(layers):
        shapes |= {f"blk.{layer}.{name}": (width,) for name in ("attn_norm", "ffn_norm")}
        shapes |= {f"blk.{layer}.{name}": (width, width) for name in square}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        model.add_tensor(f"{name}.weight", random.normal(0, 0.1, shape).astype(np.float32))
    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()
    return path
