"""GGUF models against the `gguf` package, llama.cpp's quantizer and transformers."""

import json
import shutil

import gguf
import numpy as np
import pytest
import torch
import transformers
from gguf import GGMLQuantizationType as Type
from support import gguf_files
from support.golden_int8 import GROUPED, any_type
from support.logprobs import assert_logprobs_match, random_prompts
from support.tiny_models import generate, write_tiny_model

SAMPLED = {"max_tokens": 6, "min_tokens": 6, "temperature": 1, "seed": 3, "logprobs": 20}
EVERY_BYTE = {"prompt_token_ids": list(range(258))} | SAMPLED


def outcome(build, model, *flags, request=EVERY_BYTE):
    [reply] = generate(build, model, [request], *flags)
    return reply["digest"], reply["top_logprobs"]


@pytest.mark.parametrize("kind", [*GROUPED, "mixed", "mixed with experts"])
def test_fp32_gives_the_bits_of_the_weights_as_the_gguf_package_expands_them(build, tmp_path, kind):
    type_of = any_type if "mixed" in kind else lambda _: Type[kind]
    model = gguf_files.random_model(type_of, expert_count=4 * ("experts" in kind))
    path = model.write(tmp_path / "my model.gguf")
    exact = outcome(build, path, "--precision", "fp32")
    assert exact == outcome(build, model.expanded().write(tmp_path / "expanded.gguf"))
    [reply] = generate(build, path, [EVERY_BYTE])
    assert reply["fingerprint"].startswith("v1:int8:")
    assert reply["digest"] != exact[0]
    assert reply["top_logprobs"][0][0][1] == pytest.approx(exact[1][0][0][1], abs=0.25)


def test_mxfp4_is_read_as_the_gguf_package_reads_it(build, tmp_path):
    model = gguf_files.random_model(lambda name: Type.MXFP4 if "blk" in name else Type.Q8_0, 4)
    request = {"prompt_token_ids": [5, 6, 7], "max_tokens": 1, "logprobs": 20}
    paths = model.write(tmp_path / "a.gguf"), model.expanded().write(tmp_path / "b.gguf")
    ours, theirs = (outcome(build, path, "--precision", "fp32", request=request) for path in paths)
    assert dict(ours[1][0]) == pytest.approx(dict(theirs[1][0]), abs=1e-3)


@pytest.mark.parametrize("name", ["llama with biases", "qwen2", "qwen3 experts", "gpt-oss"])
def test_a_family_gives_the_same_bits_from_gguf_as_from_safetensors(name, build, smol, tmp_path):
    write_tiny_model(name, tmp_path / "model", smol)
    path = gguf_files.from_folder(tmp_path / "model").write(tmp_path / "model.gguf")
    request = {"prompt_token_ids": random_prompts(200)[0], "max_tokens": 3, "logprobs": 20}
    assert outcome(build, path, request=request) == outcome(
        build, tmp_path / "model", request=request
    )


def test_llama_3s_rope_comes_from_its_divisors(build, smol, tmp_path):
    folder = tmp_path / "model"
    write_tiny_model("llama 3", folder, smol)
    config = transformers.AutoConfig.from_pretrained(folder)
    scaled, _ = transformers.modeling_rope_utils.ROPE_INIT_FUNCTIONS["llama3"](config, "cpu")
    plain = config.rope_parameters["rope_theta"] ** -(np.arange(32) / 32)
    model = gguf_files.from_folder(folder)
    model.tensors["rope_freqs.weight"] = (plain / scaled.numpy()).astype(np.float32)
    assert_logprobs_match(build, model.write(tmp_path / "model.gguf"), random_prompts(400), folder)


def test_splitting_fusing_and_ollamas_additions_change_nothing(build, tmp_path):
    model = gguf_files.random_model(lambda _: Type.Q4_K, expert_count=4)
    expected = outcome(build, model.write(tmp_path / "whole.gguf"))
    (tmp_path / "parts").mkdir()
    model.write(tmp_path / "parts/m.gguf", split_max_tensors=10)
    for path in ("parts", "parts/m-00001-of-00003.gguf", "parts/m-00002-of-00003.gguf"):
        assert outcome(build, tmp_path / path) == expected

    for fused, axis, names in [
        ("attn_qkv", 0, ["attn_q", "attn_k", "attn_v"]),
        ("ffn_gate_up_exps", 1, ["ffn_gate_exps", "ffn_up_exps"]),
    ]:
        parts = [model.tensors.pop(f"blk.1.{name}.weight")[1] for name in names]
        model.tensors[f"blk.1.{fused}.weight"] = (Type.Q4_K, np.concatenate(parts, axis))
    model.tensors["v.patch_embd.weight"] = np.zeros((3, 3), np.int8)
    assert outcome(build, model.write(tmp_path / "sha256-0123abcd")) == expected


def test_the_rope_keys_mean_what_they_mean_to_llama_cpp(build, tmp_path):
    def digest(**settings):
        model = gguf_files.random_model(lambda _: Type.Q8_0)
        model.settings |= {
            f"rope.{key.replace('__', '.')}": value for key, value in settings.items()
        }
        return outcome(build, model.write(tmp_path / "model.gguf"))[0]

    yarn = {"scaling__type": "yarn", "scaling__factor": 4.0}
    assert digest() == digest(scaling__factor=0.0, scaling__attn_factor=1.0)
    assert (
        digest(scale_linear=2.0) == digest(scaling__type="linear", scaling__factor=2.0) != digest()
    )
    assert digest(**yarn) == digest(**yarn, scaling__yarn_attn_factor=0.88)
    assert digest(**yarn) != digest(**yarn, scaling__yarn_truncate=False)


def test_the_files_sampling_is_the_default(build, tmp_path):
    model = gguf_files.random_model(lambda _: Type.Q8_0)
    model.metadata |= {"general.sampling.temp": 1.5, "general.sampling.top_k": 9}
    request = {"prompt_token_ids": [1, 2], "max_tokens": 9}
    settings = [{}, {"temperature": 1.5, "top_k": 9, "seed": 0}, {"temperature": 0}]
    replies = generate(build, model.write(tmp_path / "m.gguf"), [request | s for s in settings])
    assert replies[0]["token_ids"] == replies[1]["token_ids"] != replies[2]["token_ids"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama 3", "qwen3 experts", "gpt-oss"])
def test_llama_cpps_converter_keeps_the_logprobs_of_transformers(
    name, build, smol, llama_cpp, tmp_path
):
    folder = tmp_path / name
    write_tiny_model(name, folder, smol)
    shutil.copy(smol / "tokenizer_config.json", folder)
    assert_logprobs_match(build, llama_cpp.convert(folder, "f32"), random_prompts(400), folder)


@pytest.fixture(scope="module", params=["ours", pytest.param("converter", marks=pytest.mark.slow)])
def smol_q4(smol, tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("gguf")
    if request.param == "converter":
        source = request.getfixturevalue("llama_cpp").convert(smol, "f16")
    else:
        source = gguf_files.write_gguf(smol, folder / "f16.gguf")
    return gguf_files.quantize(source, folder / "smol-Q4_K_M.gguf", "Q4_K_M")


def test_smollm2_in_q4_k_m_gives_the_logprobs_of_its_expanded_weights(build, smol, smol_q4):
    reference = transformers.AutoModelForCausalLM.from_pretrained(smol, dtype=torch.float32)
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(smol_q4).tensors}
    assert {Type.Q4_K, Type.Q5_0, Type.Q6_K, Type.Q8_0} <= {t.tensor_type for t in stored.values()}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 30)
    for name, weight in reference.named_parameters():
        tensor = stored[names.get_name(name, try_suffixes=[".weight"])]
        values = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        if "q_proj" in name or "k_proj" in name:
            values = values.view(-1, 32, 2, 576).transpose(1, 2).reshape(weight.shape)
        weight.data = values
    prompt = transformers.AutoTokenizer.from_pretrained(smol).encode("The capital of France is")
    assert_logprobs_match(build, smol_q4, [prompt], reference, "--precision", "fp32")


def test_smollm2_in_q4_k_m_answers_on_its_defaults_and_its_receipt_verifies(lockstep, smol_q4):
    question = ["--prompt", "What is the capital of France?", "--json"]
    reply = lockstep("generate", "--model", smol_q4, *question).stdout
    assert "Paris" in json.loads(reply)["text"]
    assert json.loads(reply)["finish_reason"] == "stop"
    assert lockstep("verify", "--model", smol_q4, "-", stdin=reply).returncode == 0
