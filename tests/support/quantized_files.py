"""Writes random models as quantized safetensors, each beside its weights expanded to FP32.

compressed-tensors expands its own formats. The others are packed here, from codes whose values are
known. Golden digests rest on these bytes, so they come from a hash, not from a library.
"""

import hashlib
import json
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import QuantizationArgs, dequantize
from support.tiny_models import write_byte_tokenizer, write_tensors

FP8 = torch.float8_e4m3fn


class Random:
    def __init__(self, seed):
        self._seed = seed

    def integers(self, limit, *shape):
        self._seed += "."
        data = hashlib.shake_128(self._seed.encode()).digest(2 * math.prod(shape))
        return torch.tensor(np.frombuffer(data, "<u2").astype(np.int64) % limit).reshape(shape)

    def scales(self, size, dtype, *shape):
        """From `size` to twice that."""
        return ((4096 + self.integers(4096, *shape)).double() * (size / 4096)).to(dtype)

    def order(self, count):
        return self.integers(65536, count).argsort(stable=True)

    def fp8(self, *shape):
        """Every value but NaN."""
        return (self.integers(127, *shape) + 128 * self.integers(2, *shape)).byte().view(FP8)


def _words(fields, bits, order=None):
    """Packs the last dimension. A field of -1 borrows from the next, as in GPTQModel."""
    grouped = fields.reshape(*fields.shape[:-1], -1, 32 // bits)
    grouped = grouped[..., order] if order else grouped
    return (grouped << torch.arange(0, 32, bits)).sum(-1).int()


def awq(random, outputs, inputs, group=128):
    count = math.ceil(inputs / group)
    codes, zeros = random.integers(16, inputs, outputs), random.integers(16, count, outputs)
    scales = random.scales(0.005, torch.float16, count, outputs)
    groups = torch.arange(inputs) // group
    pack = partial(_words, bits=4, order=[0, 2, 4, 6, 1, 3, 5, 7])
    tensors = {"qweight": pack(codes), "qzeros": pack(zeros), "scales": scales}
    return tensors, ((codes - zeros[groups]) * scales.float()[groups]).T


def gptq(random, outputs, inputs, group=128, bits=4, sym=True, less=1, desc_act=False):
    group, top = inputs if group == -1 else group, 1 << bits
    count = math.ceil(inputs / group)
    codes, zeros = random.integers(top, inputs, outputs), random.integers(top, count, outputs)
    if sym:
        zeros[:] = top // 2
    scales = random.scales(0.1 / top, torch.float16, count, outputs)
    groups = (random.order(inputs) if desc_act else torch.arange(inputs)) // group
    tensors = {"qweight": _words(codes.T, bits).T, "qzeros": _words(zeros - less, bits)}
    tensors |= {"scales": scales, "g_idx": groups.int(), "bias": torch.zeros(outputs).half()}
    return tensors, ((codes - zeros[groups]) * scales.float()[groups]).T


def integers(random, outputs, inputs, bits=4, group=None, sym=True, packed=True, dtype="bfloat16"):
    count, half = inputs // (group or inputs), 1 << (bits - 1)
    codes = (random.integers(2 * half, outputs, inputs) - half).to(torch.int8)
    zeros = None if sym else (random.integers(2 * half, outputs, count) - half).to(torch.int8)
    scales = random.scales(0.05 / half, getattr(torch, dtype), outputs, count)
    tensors = {"weight_scale": scales}
    if packed:
        tensors["weight_packed"] = pack_to_int32(codes, bits)
        tensors["weight_shape"] = torch.tensor(codes.shape)
        codes = unpack_from_int32(tensors["weight_packed"], bits, codes.shape)
    else:
        tensors |= {"weight": codes, "input_scale": torch.ones(1)}
    if not sym:
        are_packed = packed and dtype != "float16"  # Older files and some strategies have bytes.
        tensors["weight_zero_point"] = pack_to_int32(zeros, bits, 0) if are_packed else zeros
    strategy = {"strategy": "group", "group_size": group} if group else {"strategy": "channel"}
    args = QuantizationArgs(num_bits=bits, symmetric=sym, **strategy)
    return tensors, dequantize(codes, scales.float(), zeros, args)


def fp8(random, outputs, inputs, strategy, name="weight_scale", dtype="float32", has_4_axes=False):
    blocks = (math.ceil(outputs / 128), math.ceil(inputs / 128))
    shape = {"block": blocks, "channel": (outputs, 1), "tensor": ()}[strategy]
    codes, scales = random.fp8(outputs, inputs), random.scales(5e-4, getattr(torch, dtype), *shape)
    structure = {"block_structure": [128, 128]} if strategy == "block" else {}
    args = QuantizationArgs(num_bits=8, type="float", strategy=strategy, **structure)
    stored = scales[:, None, :, None] if has_4_axes else scales
    tensors = {"weight": codes, name: stored, "input_scale": torch.ones(())}
    return tensors, dequantize(codes, scales.float(), args=args)


def nvfp4(random, outputs, inputs, is_modelopt=False):
    packed = random.integers(256, outputs, inputs // 2).byte()
    steps = random.integers(127, outputs, inputs // 16).byte().view(FP8)
    codes = unpack_fp4_from_uint8(packed, outputs, inputs, dtype=torch.float32)
    args = QuantizationArgs(num_bits=4, type="float", strategy="tensor_group", group_size=16)
    if is_modelopt:
        factor = random.scales(2e-4, torch.float32)
        tensors = {"weight": packed, "weight_scale": steps, "weight_scale_2": factor}
        return tensors, dequantize(codes, steps.float() * factor, args=args)
    divisor = random.scales(3000, torch.float32, 1)
    tensors = {"weight_packed": packed, "weight_scale": steps, "weight_global_scale": divisor}
    tensors["input_global_scale"] = torch.ones(1)
    return tensors, dequantize(codes, steps.float(), args=args, global_scale=divisor)


def floats(random, outputs, inputs):
    weight = ((random.integers(255, outputs, inputs) - 127) / 1024).bfloat16()
    return {"weight": weight}, weight.float()


@dataclass
class QuantizedModel:
    config: dict
    tensors: dict
    expanded_tensors: dict

    def write(self, folder):
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(self.config))
        write_tensors(folder, {name: each.contiguous() for name, each in self.tensors.items()})
        write_byte_tokenizer(folder)
        return folder

    def expanded(self):
        config = {key: value for key, value in self.config.items() if key != "quantization_config"}
        return QuantizedModel(config, self.expanded_tensors, self.expanded_tensors)


def random_model(layer_of, quantization_config, expert_count=0, mlp_size=384):
    """A Llama, or a Qwen3 with experts, over bytes. `layer_of` gives, by a layer's name, one of the
    functions above."""
    config = {"model_type": "qwen3_moe" if expert_count else "llama", "vocab_size": 264}
    config |= {"hidden_size": 256, "intermediate_size": mlp_size, "num_hidden_layers": 2}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 64}
    config |= {"max_position_embeddings": 512, "eos_token_id": 2}
    config["quantization_config"] = quantization_config
    shapes = {f"self_attn.{name}_proj": (256 if name in "qo" else 64, 256) for name in "qkvo"}
    norms = {"input_layernorm": 256, "post_attention_layernorm": 256}
    mlps = [f"mlp.experts.{index}" for index in range(expert_count)] or ["mlp"]
    for mlp in mlps:
        shapes |= {f"{mlp}.gate_proj": (mlp_size, 256), f"{mlp}.up_proj": (mlp_size, 256)}
        shapes[f"{mlp}.down_proj"] = (256, mlp_size)
    if expert_count:
        config |= {"num_experts": expert_count, "num_experts_per_tok": 2}
        config["moe_intermediate_size"] = mlp_size
        shapes["mlp.gate"] = (expert_count, 256)
        norms |= {"self_attn.q_norm": 64, "self_attn.k_norm": 64}

    def in_layers(sizes):
        return {f"model.layers.{i}.{name}": size for i in (0, 1) for name, size in sizes.items()}

    norms = in_layers(norms) | {"model.norm": 256}
    tensors = {f"{name}.weight": torch.ones(size) for name, size in norms.items()}
    expanded = dict(tensors)
    tables = {"model.embed_tokens": (264, 256), "lm_head": (264, 256)}
    for name, shape in (in_layers(shapes) | tables).items():
        make = floats if name.endswith((".gate", "embed_tokens")) else layer_of(name)
        parts, expanded[f"{name}.weight"] = make(Random(name), *shape)
        tensors |= {f"{name}.{part}": tensor for part, tensor in parts.items()}
    return QuantizedModel(config, tensors, expanded)


def mixed_model(expert_count):
    """Each kind of projection has a format of its own."""
    layers = {
        "q_proj": partial(gptq, desc_act=True),
        "k_proj": partial(gptq, sym=False, group=32),
        "v_proj": partial(integers, bits=8, packed=False),
        "o_proj": partial(fp8, strategy="block"),
        "gate_proj": nvfp4,
        "up_proj": partial(nvfp4, is_modelopt=True),
        "down_proj": partial(gptq, sym=False, desc_act=True),
        "lm_head": partial(integers, bits=8, group=64, sym=False),
    }
    config = {"quant_method": "gptq", "weight_block_size": [128, 128]}
    config["dynamic"] = {f"+:{size}": {"group_size": size} for size in (-1, 32, 64)}
    return random_model(lambda name: layers[name.split(".")[-1]], config, expert_count)
