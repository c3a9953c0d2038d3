"""A tiny random model of each family that is not a plain Llama, as transformers writes it."""

import copy
import shutil

import torch
import transformers
from support.tiny_models import SHAPE, YARN, edit_config, read_tensors, write_tensors

BASE = SHAPE | {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "pad_token_id": 0,
}
BASE |= {"num_attention_heads": 4, "num_key_value_heads": 2}
DELTA = {
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
MROPE = {
    "rope_type": "default",
    "rope_theta": 1e7,
    "partial_rotary_factor": 0.25,
    "mrope_section": [2, 1, 1],
    "mrope_interleaved": True,
}
QWEN_EXPERTS = {
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 64,
}
SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA_4 = {
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 40,
    "layer_types": [SLIDING, FULL, SLIDING, FULL],
    "final_logit_softcapping": 3.0,
    "hidden_size_per_layer_input": 0,
    "vocab_size_per_layer_input": SHAPE["vocab_size"],
}
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GRANITE = {
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.22,
    "attention_multiplier": 0.125,
    "logits_scaling": 4.0,
    "tie_word_embeddings": True,
}
LFM = {"layer_types": ["conv", "conv", FULL, "conv"]}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 10000.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.3, 1.6, 2.0, 2.5],
    "long_factor": [1.0, 2.0, 4.0, 8.0, 16.0, 32.0],
}
MINISTRAL_ROPE = YARN | {
    "original_max_position_embeddings": 128,
    "factor": 64.0,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.1,
}

# Name: model type, settings.
FAMILY_MODELS = {
    "qwen3.5": ("qwen3_5_text", DELTA | {"rope_parameters": MROPE, "tie_word_embeddings": True}),
    "qwen3.5 experts": ("qwen3_5_moe_text", DELTA | QWEN_EXPERTS | {"rope_parameters": MROPE}),
    "qwen3-next": ("qwen3_next", DELTA | QWEN_EXPERTS),
    "gemma 4 e2b": (
        "gemma4_text",
        GEMMA_4
        | {
            "hidden_size_per_layer_input": 32,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
        },
    ),
    "gemma 4 31b": ("gemma4_text", GEMMA_4 | KEYS_AS_VALUES | {"global_head_dim": 512}),
    "gemma 4 26b-a4b": (
        "gemma4_text",
        GEMMA_4
        | KEYS_AS_VALUES
        | {
            "enable_moe_block": True,
            "num_experts": 5,
            "top_k_experts": 2,
            "moe_intermediate_size": 32,
        },
    ),
    "gemma 4 12b": ("gemma4_unified_text", GEMMA_4 | KEYS_AS_VALUES),
    "gemma 3": (
        "gemma3_text",
        {
            "num_hidden_layers": 6,
            "head_dim": 32,
            "query_pre_attn_scalar": 32,
            "sliding_window": 40,
            "rope_parameters": {
                SLIDING: {"rope_type": "default", "rope_theta": 1e4},
                FULL: {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
            },
        },
    ),
    "lfm2": ("lfm2", LFM | {"block_multiple_of": 32, "block_ff_dim": 200}),
    "lfm2 experts": (
        "lfm2_moe",
        LFM
        | {
            "num_dense_layers": 1,
            "num_experts": 5,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 32,
        },
    ),
    "ministral 3": ("ministral3", {"head_dim": 32, "rope_parameters": MINISTRAL_ROPE}),
    "mistral small": ("mistral", {"head_dim": 32, "sliding_window": None}),
    "mixtral": ("mixtral", {"num_local_experts": 5, "num_experts_per_tok": 2}),
    "granite": ("granite", GRANITE),
    "granite 4": (
        "granitemoehybrid",
        GRANITE
        | {
            "layer_types": ["attention"] * 4,
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "shared_intermediate_size": 96,
            "position_embedding_type": "rope",
            "mamba_n_heads": 8,
        },
    ),
    "phi-3": ("phi3", {"sliding_window": 40, "original_max_position_embeddings": 8192}),
    "phi-4 mini": ("phi3", {"original_max_position_embeddings": 256, "rope_parameters": LONG_ROPE}),
    "smollm3": ("smollm3", {}),
}

TOWER = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
QWEN_TOWER = {
    "depth": 1,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_heads": 2,
    "out_hidden_size": 64,
}
# The families that are published with towers. Name: model type, settings.
WITH_TOWERS = {
    "qwen3.5": ("qwen3_5", {"vision_config": QWEN_TOWER, "tie_word_embeddings": True}),
    "qwen3.5 experts": ("qwen3_5_moe", {"vision_config": QWEN_TOWER}),
    "gemma 4 e2b": (
        "gemma4",
        {"vision_config": TOWER | {"num_key_value_heads": 2}, "audio_config": TOWER},
    ),
    "gemma 4 12b": ("gemma4_unified", {}),
    "gemma 3": ("gemma3", {"vision_config": TOWER}),
    "lfm2": ("lfm2_vl", {"vision_config": TOWER, "projector_hidden_size": 32}),
    "ministral 3": ("mistral3", {"vision_config": TOWER, "tie_word_embeddings": False}),
    "mistral small": ("mistral3", {"vision_config": TOWER, "tie_word_embeddings": False}),
}


def add_prediction_layer(folder):
    """Qwen's published checkpoints have a layer that drafts tokens, which transformers ignores."""
    tensors = read_tensors(folder)
    for name in [name for name in tensors if ".layers.3." in name]:
        tensors[f"mtp.layers.0.{name.partition('.layers.3.')[2]}"] = tensors[name]
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        tensors[f"mtp.{norm}.weight"] = torch.ones(64)
    write_tensors(folder, tensors | {"mtp.fc.weight": torch.ones(64, 128)})


def write_family_model(name, folder, smol, with_towers=False):
    """Returns the model, whose weights are those of the files."""
    model_type, settings = FAMILY_MODELS[name]
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(BASE | settings))
    torch.manual_seed(1)
    if with_towers:
        model_type, settings = WITH_TOWERS[name]
        config = transformers.AutoConfig.for_model(
            model_type, text_config=config, **copy.deepcopy(settings)
        )
        model = transformers.AutoModelForImageTextToText.from_config(config)
    else:
        model = transformers.AutoModelForCausalLM.from_config(config)
    # The saved buffers too start at values that hide faults, such as Gemma's scalars at 1.
    for tensor, weight in model.state_dict().items():
        is_factor = "norm" in tensor or "scal" in tensor
        torch.nn.init.normal_(weight, mean=0.7 * is_factor, std=0.1)
    model.save_pretrained(folder)
    if name.startswith("qwen"):
        add_prediction_layer(folder)
    if name == "granite 4":
        edit_config(folder, layer_types=["attention"] * 4)  # As published.
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(smol / file, folder)
    return model.eval()
