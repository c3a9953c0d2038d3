"""GGUF files with the shapes of published models, in one of llama.cpp's mixes, with random weights.

llama.cpp's quantizer chooses each tensor's type on a file of zeros, which is quick. Random blocks
then take the place of the zeros.
"""

import json
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gguf
import numpy as np

from benchmarks import smollm2
from benchmarks.llama_cpp import LlamaCpp

Shapes = dict[str, tuple[int, ...]]
# Where a block has its FP16 scales, and values for them that keep the weights small and centred.
SCALES = {
    gguf.GGMLQuantizationType.Q4_K: {0: 1e-4, 2: 7.5e-4},
    gguf.GGMLQuantizationType.Q5_K: {0: 7e-5, 2: 1.1e-3},
    gguf.GGMLQuantizationType.Q6_K: {208: 7e-5},
}


@dataclass(frozen=True)
class Shape:
    architecture: str
    settings: dict[str, object]
    tensors: Shapes


def _layer(index: int, shapes: Shapes) -> Shapes:
    def full_name(name: str) -> str:
        return f"blk.{index}.{name}" + ("" if name in ("ssm_a", "ssm_dt.bias") else ".weight")

    return {full_name(name): shape for name, shape in shapes.items()}


def _mlp(width: int, size: int) -> Shapes:
    return {"ffn_gate": (size, width), "ffn_up": (size, width), "ffn_down": (width, size)}


def _qwen35(width: int, mlp_size: int) -> Shape:
    tensors: Shapes = {"token_embd.weight": (248_320, width), "output_norm.weight": (width,)}
    attention: Shapes = {
        "attn_q": (4096, width),
        "attn_k": (512, width),
        "attn_v": (512, width),
        "attn_output": (width, 2048),
        "attn_q_norm": (256,),
        "attn_k_norm": (256,),
    }
    delta: Shapes = {
        "attn_qkv": (6144, width),
        "attn_gate": (2048, width),
        "ssm_alpha": (16, width),
        "ssm_beta": (16, width),
        "ssm_conv1d": (6144, 4),
        "ssm_a": (16,),
        "ssm_dt.bias": (16,),
        "ssm_norm": (128,),
        "ssm_out": (width, 2048),
    }
    rest = _mlp(width, mlp_size) | {"attn_norm": (width,), "post_attention_norm": (width,)}
    for index in range(24):
        tensors |= _layer(index, (attention if index % 4 == 3 else delta) | rest)
    settings = {
        "block_count": 24,
        "embedding_length": width,
        "feed_forward_length": mlp_size,
        "full_attention_interval": 4,
        "attention.head_count": 8,
        "attention.head_count_kv": 2,
        "attention.key_length": 256,
        "attention.value_length": 256,
        "rope.freq_base": 1e7,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": 16,
        "ssm.time_step_rank": 16,
        "ssm.inner_size": 2048,
    }
    return Shape("qwen35", settings, tensors)


def _gemma4_e2b() -> Shape:
    width, layer_count, first_shared = 1536, 35, 15
    tensors: Shapes = {
        "token_embd.weight": (262_144, width),
        "output_norm.weight": (width,),
        "rope_freqs.weight": (256,),
        "per_layer_token_embd.weight": (262_144, 256 * layer_count),
        "per_layer_model_proj.weight": (256 * layer_count, width),
        "per_layer_proj_norm.weight": (256,),
    }
    slides = [index % 5 != 4 for index in range(layer_count)]
    mlp_sizes = [6144 if index < first_shared else 12288 for index in range(layer_count)]
    norms = ["attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm", "post_norm"]
    for index in range(layer_count):
        head = 256 if slides[index] else 512
        shapes = _mlp(width, mlp_sizes[index]) | dict.fromkeys(norms, (width,))
        shapes |= {
            "attn_q": (8 * head, width),
            "attn_output": (width, 8 * head),
            "attn_q_norm": (head,),
        }
        shapes |= {"inp_gate": (256, width), "proj": (width, 256), "layer_output_scale": (1,)}
        if index < first_shared:
            shapes |= {"attn_k": (head, width), "attn_v": (head, width), "attn_k_norm": (head,)}
        tensors |= _layer(index, shapes)
    settings = {
        "block_count": layer_count,
        "embedding_length": width,
        "embedding_length_per_layer_input": 256,
        "feed_forward_length": mlp_sizes,
        "final_logit_softcapping": 30.0,
        "attention.head_count": 8,
        "attention.head_count_kv": 1,
        "attention.shared_kv_layers": layer_count - first_shared,
        "attention.sliding_window": 512,
        "attention.sliding_window_pattern": slides,
        "rope.freq_base": 1e6,
        "rope.freq_base_swa": 1e4,
    }
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        settings |= {key: 512, f"{key}_swa": 256}
    return Shape("gemma4", settings, tensors)


SHAPES: dict[str, Callable[[], Shape]] = {
    "Qwen3.5-0.8B": partial(_qwen35, 1024, 3584),
    "Qwen3.5-2B": partial(_qwen35, 2048, 6144),
    "Gemma-4-E2B": _gemma4_e2b,
}


def _add_tokenizer(writer: gguf.GGUFWriter, token_count: int) -> None:
    """SmolLM2's, filled up with tokens that no merge gives."""
    model = json.loads((smollm2.fetch("135M") / "tokenizer.json").read_text())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    tokens += [f"[{number}]" for number in range(len(tokens), token_count)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL] * 17 + [gguf.TokenType.NORMAL] * (token_count - 17)
    )
    writer.add_token_merges(
        [each if isinstance(each, str) else " ".join(each) for each in model["merges"]]
    )
    writer.add_eos_token_id(2)


def _write_zeros(shape: Shape, path: Path) -> None:
    writer = gguf.GGUFWriter(path, shape.architecture)
    for key, value in (
        shape.settings | {"context_length": 131_072, "attention.layer_norm_rms_epsilon": 1e-6}
    ).items():
        kind = (
            gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        )
        writer.add_key_value(f"{shape.architecture}.{key}", value, kind)
    _add_tokenizer(writer, shape.tensors["token_embd.weight"][0])
    size_bytes = 0
    for name, sizes in shape.tensors.items():
        dtype = np.dtype(np.float16 if len(sizes) == 2 and "conv1d" not in name else np.float32)
        writer.add_tensor_info(name, sizes, dtype, math.prod(sizes) * dtype.itemsize)
        size_bytes += writer.ggml_pad(math.prod(sizes) * dtype.itemsize, writer.data_alignment)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:  # The zeros take no room on the disk.
        file.truncate(writer.ggml_pad(path.stat().st_size, writer.data_alignment) + size_bytes)


def _randomize(path: Path) -> None:
    random = np.random.default_rng(0)
    for tensor in gguf.GGUFReader(path, "r+").tensors:
        data = tensor.data
        if tensor.name == "rope_freqs.weight":
            data[:64], data[64:] = 1, 1e30
        elif tensor.name.endswith("ssm_a"):
            data[:] = -random.uniform(0.01, 1, data.shape)
        elif data.dtype != np.uint8:
            data[:] = random.normal(0.5 if data.ndim == 1 else 0, 0.05, data.shape)
        else:
            blocks = data.reshape(-1, gguf.GGML_QUANT_SIZES[tensor.tensor_type][1])
            blocks[:] = random.integers(256, size=blocks.shape, dtype=np.uint8)
            for at, scale in SCALES[tensor.tensor_type].items():
                blocks[:, at : at + 2] = np.array([scale], np.float16).view(np.uint8)


def fetch(cache: Path, peer: LlamaCpp, name: str) -> Path:
    """Writes the file in Q4_K_M, unless it is there."""
    path = cache / f"random-{name}-Q4_K_M.gguf"
    if not path.exists():
        print(f"Writing {path}", file=sys.stderr)
        zeros, unfinished = path.with_suffix(".zeros"), path.with_suffix(".partial")
        _write_zeros(SHAPES[name](), zeros)
        peer.quantize_file(zeros, unfinished, "Q4_K_M")
        zeros.unlink()
        _randomize(unfinished)
        unfinished.rename(path)
    return path
