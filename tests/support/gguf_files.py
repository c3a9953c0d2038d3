"""Writes models as GGUF files with the `gguf` package, and quantizes them with llama.cpp."""

import ctypes
import hashlib
import json
from dataclasses import dataclass, field

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType, TokenType
from safetensors.torch import load_file

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
    "gpt_oss": gguf.MODEL_ARCH.GPT_OSS,
}
# Where a block has its FP16 numbers, where that is not its start alone.
HALVES = {
    Type.Q4_1: [0, 2],
    Type.Q5_1: [0, 2],
    Type.Q2_K: [80, 82],
    Type.Q3_K: [108],
    Type.Q4_K: [0, 2],
    Type.Q5_K: [0, 2],
    Type.Q6_K: [208],
}


@dataclass
class GgufModel:
    """`settings` has keys without the architecture. A tensor is floats, or a type and its bytes."""

    architecture: str
    settings: dict
    metadata: dict = field(default_factory=dict)
    tensors: dict = field(default_factory=dict)

    def write(self, path, **options):
        writer = gguf.GGUFWriter(path, self.architecture, **options)
        own = {f"{self.architecture}.{key}": value for key, value in self.settings.items()}
        for key, value in (own | self.metadata).items():
            kind = GGUFValueType.UINT32 if type(value) is int else GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
        for name, tensor in self.tensors.items():
            kind, values = tensor if isinstance(tensor, tuple) else (None, tensor)
            writer.add_tensor(name, np.ascontiguousarray(values), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def expanded(self):
        tensors = {
            name: gguf.dequantize(tensor[1], tensor[0]) if isinstance(tensor, tuple) else tensor
            for name, tensor in self.tensors.items()
        }
        return GgufModel(self.architecture, self.settings, self.metadata, tensors)


def tokenizer_metadata(tokenizer, pre, **settings):
    """From the content of a byte-level tokenizer.json."""
    tokens = {id_: (name, TokenType.NORMAL) for name, id_ in tokenizer["model"]["vocab"].items()}
    for token in tokenizer["added_tokens"]:
        kind = TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED
        tokens[token["id"]] = (token["content"], kind)
    merges = tokenizer["model"]["merges"]
    settings |= {
        "model": "gpt2",
        "pre": pre,
        "tokens": [tokens[id_][0] for id_ in range(len(tokens))],
        "token_type": [int(tokens[id_][1]) for id_ in range(len(tokens))],
        "merges": [each if isinstance(each, str) else " ".join(each) for each in merges],
    }
    return {f"tokenizer.ggml.{key}": value for key, value in settings.items()}


def _settings(config):
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    rope = config.get("rope_parameters", config)
    settings = {
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "block_count": config["num_hidden_layers"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "attention.sliding_window": config.get("sliding_window"),
        "expert_count": config.get("num_local_experts", config.get("num_experts")),
        "expert_used_count": config.get("num_experts_per_tok"),
        "expert_feed_forward_length": config.get("moe_intermediate_size"),
        "rope.freq_base": float(rope["rope_theta"]),
    }
    if rope.get("rope_type") in ("linear", "yarn"):
        settings["rope.scaling.type"] = rope["rope_type"]
        settings["rope.scaling.factor"] = float(rope["factor"])
        original = rope.get("original_max_position_embeddings")
        settings["rope.scaling.original_context_length"] = original
    return {key: value for key, value in settings.items() if value is not None}


def _experts_in_stacks(weights, expert_count):
    """Gives every layer's experts the names and the shapes that the table of names expects."""
    for name in [name for name in weights if ".experts.0." in name]:
        before, after = name.split(".experts.0.")
        parts = [weights.pop(f"{before}.experts.{index}.{after}") for index in range(expert_count)]
        weights[f"{before}.experts.{after}"] = np.stack(parts)
    for name in [name for name in weights if name.endswith(("_proj", "_proj_bias"))]:
        stack, suffix = weights.pop(name), "bias" if name.endswith("_bias") else "weight"
        stack = stack.swapaxes(1, 2) if suffix == "weight" else stack
        stem = name.removesuffix("_bias")
        if stem.endswith("down_proj"):
            weights[f"{stem}.{suffix}"] = stack
        else:
            weights[f"{stem.replace('gate_up', 'gate')}.{suffix}"] = stack[:, ::2]
            weights[f"{stem.replace('gate_up', 'up')}.{suffix}"] = stack[:, 1::2]


def from_folder(folder, matrix_type=np.float32):
    """A model that transformers wrote, with SmolLM2's tokenizer."""
    config = json.loads((folder / "config.json").read_text())
    architecture = ARCHITECTURES[config["model_type"]]
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    model = GgufModel(
        gguf.MODEL_ARCH_NAMES[architecture],
        _settings(config),
        tokenizer_metadata(
            tokenizer, "smollm", bos_token_id=1, eos_token_id=2, add_bos_token=False
        ),
    )
    if (path := folder / "tokenizer_config.json").exists():
        model.metadata["tokenizer.chat_template"] = json.loads(path.read_text())["chat_template"]

    weights = load_file(folder / "model.safetensors")
    weights = {name: weight.float().numpy() for name, weight in weights.items()}
    _experts_in_stacks(weights, model.settings.get("expert_count"))
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for name, weight in weights.items():
        # For Llama, llama.cpp's rope pairs neighbours, where transformers pairs a head's halves.
        if model.architecture == "llama" and name.split(".")[-2] in ("q_proj", "k_proj"):
            halves = weight.reshape(
                -1, 2, model.settings["attention.key_length"] // 2, weight[0].size
            )
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        whole_name = name if name.endswith((".weight", ".bias")) else f"{name}.weight"
        own_name = names.get_name(whole_name, try_suffixes=[".weight", ".bias"])
        model.tensors[own_name] = weight.astype(matrix_type) if weight.ndim > 1 else weight
    return model


def write_gguf(folder, path):
    return from_folder(folder, np.float16).write(path)


def quantize(source, target, mix):
    """As llama-quantize does. `mix` is a name such as Q4_K_M."""
    import llama_cpp

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{mix}")
    assert llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(options)) == 0
    return target


def random_blocks(kind, shape, seed):
    """Every bit is random but for the scales, which keep the weights near 0.1. Golden digests rest
    on these bytes, so they come from a hash and not from a library's generator."""
    size, size_bytes = gguf.GGML_QUANT_SIZES[kind]
    count = np.prod(shape) // size
    random = hashlib.shake_128(seed.encode()).digest(int(count) * size_bytes)
    blocks = np.frombuffer(random, np.uint8).reshape(count, size_bytes).copy()
    exponents = {Type.Q8_0: 4, Type.IQ4_NL: 4, Type.Q2_K: 6, Type.Q3_K: 4, Type.IQ3_S: 3}
    if kind == Type.MXFP4:
        blocks[:, 0] = 121 + blocks[:, 0] % 3
    else:
        for at in HALVES.get(kind, [0]):  # An exponent of 0 makes the number subnormal.
            exponent = exponents.get(kind, 7 if size == 32 else 0)
            blocks[:, at + 1] = blocks[:, at + 1] & 0x83 | exponent << 2
    return kind, blocks.reshape(*shape[:-1], -1)


def random_model(type_of, expert_count=0):
    """A Llama, or a Qwen3 with experts, over bytes. `type_of` gives each matrix's type by name."""
    from tokenizers.pre_tokenizers import ByteLevel

    vocab = {name: id_ for id_, name in enumerate([*sorted(ByteLevel.alphabet()), "ab"])}
    end = {"id": len(vocab), "content": "<|im_end|>", "special": True}
    tokenizer = {"model": {"vocab": vocab, "merges": ["a b"]}, "added_tokens": [end]}
    settings = {"block_count": 2, "context_length": 512, "embedding_length": 256}
    settings |= {"feed_forward_length": 512, "attention.layer_norm_rms_epsilon": 1e-5}
    settings |= {"attention.head_count": 4, "attention.head_count_kv": 2}
    layer = {"attn_q": (256, 256), "attn_k": (128, 256), "attn_v": (128, 256)}
    layer |= {"attn_output": (256, 256), "attn_norm": (256,), "ffn_norm": (256,)}
    mlp = {"ffn_gate": (512, 256), "ffn_up": (512, 256), "ffn_down": (256, 512)}
    if expert_count:
        settings |= {"expert_count": expert_count, "expert_used_count": 2}
        settings |= {"expert_feed_forward_length": 512}
        mlp = {f"{name}_exps": (expert_count, *shape) for name, shape in mlp.items()}
        mlp |= {"ffn_gate_inp": (expert_count, 256), "attn_q_norm": (64,), "attn_k_norm": (64,)}
    shapes = {"token_embd": (258, 256), "output": (258, 256), "output_norm": (256,)}
    shapes |= {f"blk.{i}.{name}": shape for i in (0, 1) for name, shape in (layer | mlp).items()}
    tensors = {
        f"{name}.weight": random_blocks(type_of(name), shape, name)
        if len(shape) > 1
        else np.ones(shape, np.float32)
        for name, shape in shapes.items()
    }
    metadata = tokenizer_metadata(tokenizer, "gpt-2", eos_token_id=end["id"])
    return GgufModel("qwen3moe" if expert_count else "llama", settings, metadata, tensors)
