"""Each family against transformers, from its published layouts and from llama.cpp's converter."""

import subprocess
import sys
from pathlib import Path

import pytest
import transformers
from huggingface_hub import snapshot_download
from support.family_models import FAMILY_MODELS, WITH_TOWERS, write_family_model
from support.logprobs import assert_logprobs_match, random_prompts

# Past each window, and on both sides of the original context of the ropes that depend on it.
PROMPTS = random_prompts(1, 37, 300)
CONVERTER = Path(__file__).parents[1] / "support/run_converter.py"


@pytest.mark.parametrize("name", FAMILY_MODELS)
def test_a_family_gives_the_logprobs_of_transformers(name, build, smol, tmp_path):
    assert_logprobs_match(build, tmp_path, PROMPTS, write_family_model(name, tmp_path, smol))


@pytest.mark.parametrize("name", WITH_TOWERS)
def test_a_checkpoint_with_towers_gives_the_logprobs_of_its_text_model(name, build, smol, tmp_path):
    model = write_family_model(name, tmp_path, smol, with_towers=True)
    assert_logprobs_match(build, tmp_path, PROMPTS[2:], model)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILY_MODELS)
def test_a_family_keeps_its_logprobs_through_llama_cpps_converter(
    name, build, smol, llama_cpp, tmp_path
):
    with_towers = (
        name in WITH_TOWERS and name != "lfm2"
    )  # The converter lacks LFM2-VL's text model.
    model = write_family_model(name, tmp_path / "model", smol, with_towers)
    subprocess.run([sys.executable, CONVERTER, llama_cpp.source, tmp_path / "model"], check=True)
    assert_logprobs_match(build, tmp_path / "model.gguf", PROMPTS, model)


@pytest.mark.slow
def test_the_published_granite_4_gives_the_logprobs_of_transformers(build):
    folder = snapshot_download(
        "ibm-granite/granite-4.0-350m", allow_patterns=["*.json", "*.safetensors", "*.jinja"]
    )
    prompt = transformers.AutoTokenizer.from_pretrained(folder).encode("The capital of France is")
    assert_logprobs_match(build, folder, [prompt, *PROMPTS[2:]], token_count=None)


@pytest.mark.parametrize(
    ("model_type", "cause"),
    [
        ("granitemoehybrid", "Mamba-2"),
        ("nemotron_h", "Mamba-2"),
        ("deepseek_v3", "latent attention"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(model_type, cause, lockstep, smol, tmp_path):
    write_family_model("granite", tmp_path, smol)
    transformers.AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    result = lockstep("generate", "--model", tmp_path, "--prompt", "Hi", "--raw")
    assert result.returncode != 0
    assert [
        part for part in (model_type, cause, "Qwen3_5", "Gemma4") if part not in result.stderr
    ] == []
