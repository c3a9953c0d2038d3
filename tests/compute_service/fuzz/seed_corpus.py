"""Writes GGUF models of a few kilobytes into a folder, for the fuzzer to start from."""

import sys
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType as Type
from support.gguf_files import GgufModel, random_blocks


def tiny_model(has_experts):
    settings = {"block_count": 1, "context_length": 64, "embedding_length": 32}
    settings |= {"feed_forward_length": 32, "attention.layer_norm_rms_epsilon": 1e-5}
    settings |= {"attention.head_count": 2, "attention.head_count_kv": 1}
    tokenizer = {"tokens": ["<s>", "a", "b", "ab"], "token_type": [3, 1, 1, 1], "eos_token_id": 0}
    matrices = {"token_embd": (4, 32), "blk.0.attn_output": (32, 32)}
    norms = {"output_norm": 32, "blk.0.attn_norm": 32, "blk.0.ffn_norm": 32}
    if has_experts:
        settings |= {"expert_count": 2, "expert_used_count": 1, "expert_feed_forward_length": 32}
        tokenizer |= {"model": "gpt2", "pre": "qwen2", "merges": ["a b"]}
        matrices |= {f"blk.0.ffn_{name}_exps": (2, 32, 32) for name in ("gate", "up", "down")}
        matrices |= {"blk.0.ffn_gate_inp": (2, 32), "blk.0.attn_qkv": (64, 32)}
        norms |= {"blk.0.attn_q_norm": 16, "blk.0.attn_k_norm": 16}
    else:
        tokenizer |= {"model": "llama", "scores": [0.0, -1.0, -2.0, -3.0]}
        matrices |= {f"blk.0.{n}": (32, 32) for n in ("ffn_gate", "ffn_up", "ffn_down", "attn_q")}
        matrices |= {"blk.0.attn_k": (16, 32), "blk.0.attn_v": (16, 32)}
        norms |= {"rope_freqs": 8}
    types = [Type.Q8_0, Type.Q4_1, Type.MXFP4, Type.Q5_0, Type.IQ4_NL]
    tensors = {f"{name}.weight": np.ones(size, np.float32) for name, size in norms.items()}
    for index, (name, shape) in enumerate(matrices.items()):
        tensors[f"{name}.weight"] = random_blocks(types[index % len(types)], shape, name)
    metadata = {f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()}
    return GgufModel("qwen3moe" if has_experts else "llama", settings, metadata, tensors)


if __name__ == "__main__":
    for has_experts in (False, True):
        tiny_model(has_experts).write(Path(sys.argv[1]) / f"seed-{int(has_experts)}.gguf")
