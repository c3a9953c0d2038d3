"""AWQ, GPTQ, compressed-tensors, NVFP4 and FP8 checkpoints against their expanded weights."""

import json
import shutil
from functools import partial

import pytest
import torch
import transformers
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams
from support.logprobs import assert_logprobs_match
from support.quantized_files import (
    awq,
    floats,
    fp8,
    gptq,
    integers,
    mixed_model,
    nvfp4,
    random_model,
)
from support.tiny_models import generate

AWQ = {"quant_method": "awq", "version": "GEMM", "bits": 4, "group_size": 128}
GPTQ = {"quant_method": "gptq", "group_size": 128}
SCHEMES = {str(size): {"weights": {"group_size": size}} for size in (None, 16, 32, 64)}
COMPRESSED = {"quant_method": "compressed-tensors", "config_groups": SCHEMES}
FP8_BLOCKS = {"quant_method": "fp8", "weight_block_size": [128, 128]}
GPTQ_V2 = GPTQ | {"checkpoint_format": "gptq_v2", "sym": False}
FORMATS = {
    "awq": (awq, AWQ),
    "awq in groups of 32": (partial(awq, group=32), AWQ | {"group_size": 32}),
    "gptq": (gptq, GPTQ),
    "gptq, mislabelled": (partial(gptq, less=0), GPTQ),
    "gptq with zero points": (partial(gptq, sym=False), GPTQ | {"sym": False}),
    "gptq v2": (partial(gptq, sym=False, less=0), GPTQ_V2),
    "gptq in 8 bits by row": (partial(gptq, bits=8, group=-1), GPTQ | {"group_size": -1}),
    "gptq in 8 bits with zero points": (partial(gptq, bits=8, sym=False), GPTQ | {"sym": False}),
    "int4": (partial(integers, group=32), COMPRESSED),
    "int4 with zero points": (partial(integers, group=64, sym=False, dtype="float32"), COMPRESSED),
    "int4 by row": (partial(integers, sym=False, dtype="float16"), COMPRESSED),
    "int8, packed": (partial(integers, bits=8, group=64), COMPRESSED),
    "int8": (partial(integers, bits=8, packed=False), COMPRESSED),
    "int8 with zero points": (partial(integers, bits=8, packed=False, sym=False), COMPRESSED),
    "nvfp4": (nvfp4, COMPRESSED),
    "nvfp4 of ModelOpt": (partial(nvfp4, is_modelopt=True), None),
    "fp8 in blocks": (partial(fp8, strategy="block", name="weight_scale_inv"), FP8_BLOCKS),
    "fp8 in blocks of ModelOpt": (partial(fp8, strategy="block", has_4_axes=True), None),
    "fp8 by row": (partial(fp8, strategy="channel", dtype="bfloat16"), COMPRESSED),
    "fp8 by tensor": (partial(fp8, strategy="tensor"), {"quant_algo": "FP8"}),
}
EVERY_BYTE = {"prompt_token_ids": list(range(259)), "max_tokens": 6, "min_tokens": 6}
EVERY_BYTE |= {"temperature": 1, "seed": 3, "logprobs": 20}


@pytest.mark.parametrize("name", FORMATS)
def test_fp32_gives_the_bits_of_the_expanded_weights(build, tmp_path, name):
    layer, config = FORMATS[name]
    # Every other model has experts. 320 inputs end within a group or a block of 128.
    index = list(FORMATS).index(name)
    model = random_model(lambda _: layer, config, 3 * (index % 2), 320 if index % 3 < 2 else 512)
    folder = model.write(tmp_path / "my model")
    [exact] = generate(build, folder, [EVERY_BYTE], "--precision", "fp32")
    [expanded] = generate(build, model.expanded().write(tmp_path / "expanded"), [EVERY_BYTE])
    assert (exact["digest"], exact["top_logprobs"]) == (
        expanded["digest"],
        expanded["top_logprobs"],
    )
    [reply] = generate(build, folder, [EVERY_BYTE])
    assert reply["fingerprint"].startswith("v1:fp32:" if name.startswith("fp8") else "v1:int8:")
    assert (reply["digest"] == exact["digest"]) == name.startswith("fp8")
    assert reply["top_logprobs"][0][0][1] == pytest.approx(exact["top_logprobs"][0][0][1], abs=0.25)


def test_a_tied_head_that_is_saved_alone_is_the_embedding_too(build, tmp_path):
    model = random_model(lambda name: floats if name == "lm_head" else awq, AWQ)
    model.config["tie_word_embeddings"] = True
    model.tensors["model.embed_tokens.weight"] = model.tensors["lm_head.weight"]
    [both] = generate(build, model.write(tmp_path / "both"), [EVERY_BYTE])
    del model.tensors["model.embed_tokens.weight"]
    [alone] = generate(build, model.write(tmp_path / "alone"), [EVERY_BYTE])
    assert alone["digest"] == both["digest"]


@pytest.mark.parametrize("expert_count", [0, 3])
def test_scattered_groups_and_mixed_formats_give_the_logprobs_of_transformers(
    build, tmp_path, expert_count
):
    model = mixed_model(expert_count)
    expanded = model.expanded().write(tmp_path / "expanded")
    reference = transformers.AutoModelForCausalLM.from_pretrained(expanded, dtype=torch.float32)
    folder = model.write(tmp_path / "model")
    prompts = [list(range(3, 99))]
    assert_logprobs_match(build, folder, prompts, reference, "--precision", "fp32", token_count=259)


@pytest.mark.parametrize(
    "weights",
    [
        {"num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": False},
        {"num_bits": 8, "strategy": "channel", "type": "float"},
    ],
    ids=["int4", "fp8"],
)
def test_smollm2_as_compressed_tensors_saves_it_answers_and_its_receipt_verifies(
    lockstep, smol, tmp_path, weights
):
    model = transformers.AutoModelForCausalLM.from_pretrained(smol)
    scheme = {"targets": ["Linear"], "weights": weights}
    apply_quantization_config(
        model, QuantizationConfig(config_groups={"all": scheme}, ignore=["lm_head"])
    )
    for module in model.modules():
        if scheme := getattr(module, "quantization_scheme", None):
            groups = module.weight.data.view(*module.weight_scale.shape, -1)
            scale, zero_point = calculate_qparams(groups.amin(-1), groups.amax(-1), scheme.weights)
            module.weight_scale.data, module.weight_zero_point.data = scale, zero_point
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(smol / name, tmp_path)
    assert (tmp_path / "model.safetensors").stat().st_size < 170e6

    question = ["--prompt", "What is the capital of France?", "--json", "--max-tokens", 20]
    result = lockstep("generate", "--model", tmp_path, *question)
    assert "Paris" in json.loads(result.stdout)["text"], result.stderr
    assert lockstep("verify", "--model", tmp_path, "-", stdin=result.stdout).returncode == 0
