"""A language model of a few thousand random weights, which llama.cpp can serve."""

import gguf
import numpy as np

WIDTH = 32


def write(path):
    tokens = [b"<unk>", b"<s>", b"</s>", *(b"<0x%02X>" % byte for byte in range(256)), b"word"]
    kinds = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2]
    kinds += [*[gguf.TokenType.BYTE] * 256, gguf.TokenType.NORMAL]
    model = gguf.GGUFWriter(path, "llama")
    model.add_block_count(1)
    model.add_context_length(256)
    model.add_embedding_length(WIDTH)
    model.add_feed_forward_length(WIDTH)
    model.add_head_count(1)
    model.add_layer_norm_rms_eps(1e-5)
    model.add_tokenizer_model("llama")
    model.add_token_list(tokens)
    model.add_token_scores([0.0] * len(tokens))
    model.add_token_types(kinds)

    square = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {
        **dict.fromkeys(("token_embd", "output"), (len(tokens), WIDTH)),
        **dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), (WIDTH,)),
        **{f"blk.0.{name}": (WIDTH, WIDTH) for name in square},
    }
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        model.add_tensor(f"{name}.weight", random.normal(0, 0.1, shape).astype(np.float32))
    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()
    return path
