"""Logprobs against those of transformers in FP32, and the golden digests of a real model."""

import itertools
import math
import subprocess

import pytest
import torch
import transformers
from support.logprobs import TOLERANCE, assert_logprobs_match, random_prompts
from support.tiny_models import (
    TINY_MODELS,
    generate,
    respell_as_published,
    write_gpt_oss,
    write_tiny_model,
)


@pytest.mark.parametrize("name", TINY_MODELS)
def test_a_tiny_model_gives_the_logprobs_of_transformers(name, build, smol, tmp_path):
    write_tiny_model(name, tmp_path, smol)
    assert_logprobs_match(build, tmp_path, random_prompts(1, 33, 125, 3000))


def test_gpt_oss_as_published_gives_the_logprobs_of_its_expanded_weights(build, smol, tmp_path):
    published, expanded = tmp_path / "published", tmp_path / "expanded"
    write_gpt_oss(published, expanded, smol)
    # Around the window of 128, and past YaRN's original context of 4,096.
    assert_logprobs_match(build, published, random_prompts(1, 125, 300, 4200), expanded)


@pytest.mark.parametrize("name", ["qwen2 in blocks", "qwen3 experts in some layers"])
def test_a_converted_model_gives_the_logprobs_of_its_expanded_weights(name, build, smol, tmp_path):
    folders = [tmp_path / each for each in ("original", "mxfp4", "bf16")]
    write_tiny_model(name, folders[0], smol)
    for source, target in itertools.pairwise(folders):
        flags = ["--model", source, "--to", target.name, "--out", target]
        subprocess.run([build / "bin/lockstep", "convert", *flags], check=True)
    assert_logprobs_match(build, folders[1], random_prompts(1, 200), folders[2])


def test_the_perplexity_benchmark_agrees_with_transformers(build, smol, tmp_path):
    write_tiny_model("mistral", tmp_path, smol)
    chunks = random_prompts(70, 70)
    command = [build / "test-bin/perplexity", tmp_path, "fp32", "fp32", "70"]
    ours = subprocess.check_output(
        command, input=" ".join(map(str, chunks[0] + chunks[1])), text=True
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    loss = model(torch.tensor(chunks), labels=torch.tensor(chunks)).loss.item()
    assert math.log(float(ours)) == pytest.approx(loss, abs=TOLERANCE)


@pytest.mark.parametrize("name", ["llama 3", "mistral", "qwen2", "qwen3", "qwen3 experts"])
def test_shards_and_the_published_spelling_change_nothing(name, build, smol, tmp_path):
    whole, sharded = tmp_path / "whole", tmp_path / "in shards"
    write_tiny_model(name, whole, smol)
    write_tiny_model(name, sharded, smol, max_shard_size="200KB")
    respell_as_published(sharded)
    assert len(list(sharded.glob("*.safetensors"))) > 2
    requests = [{"prompt_token_ids": random_prompts(200)[0], "max_tokens": 4}]
    [first], [second] = (generate(build, folder, requests) for folder in (whole, sharded))
    assert (first["digest"], first["fingerprint"]) == (second["digest"], second["fingerprint"])


def test_smollm2_gives_the_logprobs_of_transformers(build, smol):
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol)
    story = "The lighthouse keeper counted the ships, wrote down their names, and slept. "
    texts = ["The capital of France is", "def fibonacci(n):\n", "灯台 🚢 " * 8, story * 35]
    assert_logprobs_match(build, smol, [tokenizer.encode(text) for text in texts])


# Users hold such digests and fingerprints: no change may alter them.
GOLDEN_FINGERPRINT = (
    "v1:fp32:kv-fp32:e0a6d82739572591b44157674267e76dc26188932155def190c7199f33b9bc63"
)
GOLDEN = {
    "v1:5d9b777e54f45d3de2bf4cc6ce4de7b3728532396196433d4943c565e2e4c43a": {
        "prompt": "The capital of France is",
        "raw": True,
        "max_tokens": 6,
    },
    "v1:65b0beeb67956bd36ef880db0388eb99837b7103d8c7f5f8e9dcf914e1c06914": {
        "prompt": "Name a bird.",
        "max_tokens": 8,
        "temperature": 0.8,
        "top_p": 0.95,
        "seed": 7,
    },
    "v1:53f5b00da246aaad2863f48de9f962c61d786f5f595b9893bcf1f6a515bd840f": {
        "prompt": "How many legs has a spider?",
        "kind": "json_schema",
        "grammar": '{"properties":{"legs":{"type":"integer"}},"required":["legs"],"type":"object"}',
        "max_tokens": 40,
        "literal_schema": True,
        "forced_end": True,
    },
}


@pytest.mark.parametrize(
    "flags",
    ["--threads 1 --max-batch 1", "--threads 2", "--prefill-chunk 5", "--kv-tokens 160"],
)
def test_smollm2_gives_its_golden_digests(flags, build, smol):
    replies = generate(build, smol, list(GOLDEN.values()), *flags.split())
    assert [reply["digest"] for reply in replies] == list(GOLDEN)
    assert {reply["fingerprint"] for reply in replies} == {GOLDEN_FINGERPRINT}


def test_smollm2_gives_a_golden_digest_on_scalar_code(build, smol):
    digest, request = next(iter(GOLDEN.items()))
    assert generate(build, smol, [request], "--isa", "scalar")[0]["digest"] == digest
