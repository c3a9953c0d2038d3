"""Tiny random models that transformers writes, and a way to run them."""

import json
import shutil
import subprocess

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

TOKEN_COUNT = 49152  # Of SmolLM2's tokenizer, which the tiny models borrow.

SHAPE = {
    "vocab_size": TOKEN_COUNT,
    "hidden_size": 72,
    "intermediate_size": 300,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1000000.0,
    "factor": 4.0,
    "original_max_position_embeddings": 2048,
}
WINDOWS = {"use_sliding_window": True, "sliding_window": 128, "max_window_layers": 1}
# Rows of whole MXFP4 blocks, and of more than one segment.
IN_BLOCKS = {"hidden_size": 96, "intermediate_size": 288, "head_dim": 16}
GPT_OSS = IN_BLOCKS | {"head_dim": 64, "num_local_experts": 7, "max_position_embeddings": 131072}
QWEN_EXPERTS = IN_BLOCKS | {"moe_intermediate_size": 64, "num_experts": 5, "num_experts_per_tok": 2}

# Name: model type, weights' type, settings.
TINY_MODELS = {
    "llama 3": ("llama", "bfloat16", {"head_dim": 64, "rope_parameters": LLAMA_3_ROPE}),
    "llama with biases": (
        "llama",
        "float32",
        {
            "attention_bias": True,
            "mlp_bias": True,
            "num_key_value_heads": 6,
            "rope_parameters": {"rope_type": "linear", "rope_theta": 10000.0, "factor": 3.0},
        },
    ),
    "mistral": ("mistral", "float16", {"head_dim": 20, "sliding_window": 37}),
    "qwen2": (
        "qwen2",
        "bfloat16",
        {"tie_word_embeddings": True, "vocab_size": TOKEN_COUNT + 71, "rope_parameters": YARN},
    ),
    "qwen2 with windows": ("qwen2", "float16", WINDOWS),
    "qwen3": ("qwen3", "bfloat16", {"head_dim": 128, "rms_norm_eps": 1e-2} | WINDOWS),
    "qwen3 with unrounded yarn": (
        "qwen3",
        "float32",
        {
            "head_dim": 32,
            "attention_bias": True,
            "rope_parameters": YARN
            | {"truncate": False, "beta_fast": 16, "mscale": 2.0, "mscale_all_dim": 0.5},
        },
    ),
    "qwen2 in blocks": ("qwen2", "float16", IN_BLOCKS),
    "llama with wide heads": ("llama", "bfloat16", {"head_dim": 520, "num_attention_heads": 2}),
    "qwen3 experts": ("qwen3_moe", "bfloat16", QWEN_EXPERTS | {"norm_topk_prob": True}),
    "qwen3 experts in some layers": (
        "qwen3_moe",
        "float32",
        QWEN_EXPERTS | {"mlp_only_layers": [1]},
    ),
    "gpt-oss": ("gpt_oss", "bfloat16", GPT_OSS),
}
# Too few tokens for SmolLM2's tokenizer.
OVER_BYTES = {
    "vocab_size": 259,
    "head_dim": 16,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
}
ALL_MODELS = TINY_MODELS | {"gpt-oss over bytes": ("gpt_oss", "bfloat16", GPT_OSS | OVER_BYTES)}


def write_tiny_model(name, folder, smol, **options):
    model_type, dtype, settings = ALL_MODELS[name]
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(
        model_type, **json.loads(json.dumps(SHAPE | settings))
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    # transformers starts norms at 1, biases at 0 and attention almost flat, which hides faults.
    for tensor, weight in model.named_parameters():
        torch.nn.init.normal_(weight, mean=1 if "norm" in tensor else 0, std=0.15)
    model.to(getattr(torch, dtype)).save_pretrained(folder, **options)
    shutil.copy(smol / "tokenizer.json", folder)


def write_byte_tokenizer(folder):
    letters = ["<0>", "<1>", "<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(letters[:3])
    tokenizer.save(str(folder / "tokenizer.json"))


def edit_config(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def read_tensors(folder):
    return load_file(folder / "model.safetensors")


def write_tensors(folder, tensors, **metadata):
    copies = {name: tensor.clone() for name, tensor in tensors.items()}  # Of the mapped file.
    save_file(copies, folder / "model.safetensors", metadata={"format": "pt"} | metadata)


def write_gpt_oss(published, expanded, smol):
    """Gives it random MXFP4 experts, and writes it again as transformers expands those."""
    write_tiny_model("gpt-oss", expanded, smol)
    shutil.copytree(expanded, published)
    floats = read_tensors(expanded)
    packed = dict(floats)
    for name in [name for name in floats if name.endswith("_proj")]:
        expert_count, input_count, output_count = packed.pop(name).shape
        shape = (expert_count, output_count, input_count // 32)
        blocks = packed[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
        # Large enough to reach the gate's clamp.
        lowest = 123 if "gate_up" in name else 118
        scales = packed[f"{name}_scales"] = torch.randint(lowest, lowest + 3, shape).byte()
        floats[name] = convert_moe_packed_tensors(blocks, scales)
    write_tensors(expanded, floats)
    write_tensors(published, packed)
    kept = [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ]
    edit_config(
        published, quantization_config={"quant_method": "mxfp4", "modules_to_not_convert": kept}
    )
    respell_as_published(published)


def respell_as_published(folder):
    path = folder / "config.json"
    config = json.loads(path.read_text())
    rope = config.pop("rope_parameters")
    config["rope_theta"] = rope.pop("rope_theta")
    rope["type"] = rope.pop("rope_type")
    config["rope_scaling"] = None if rope["type"] == "default" else rope
    config["torch_dtype"] = config.pop("dtype")
    config.pop("layer_types", None)
    if config["model_type"] == "qwen3_moe" and "num_local_experts" in config:
        config["num_experts"] = config.pop("num_local_experts")
    path.write_text(json.dumps(config, indent=2), encoding="utf-8-sig", newline="\r\n")


def generate(build, model, requests, *flags):
    command = [build / "bin/lockstep", "generate", "--model", model, "--batch", "-", "--json"]
    lines = "".join(f"{json.dumps(request)}\n" for request in requests)
    output = subprocess.check_output([*command, *map(str, flags)], input=lines, text=True)
    replies = [json.loads(line) for line in output.split("\n")[:-1]]
    assert len(replies) == len(requests)
    return replies
