"""A GGUF file that cannot run is refused with its name and the cause."""

import random
import re
import struct

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFReader
from support.gguf_files import random_blocks, random_model

UP = "blk.1.ffn_up.weight"


@pytest.fixture
def model():
    return random_model(lambda _: Type.Q4_K)


@pytest.fixture
def run(lockstep):
    def run(path, *flags):
        return lockstep(
            "generate", "--model", path, "--raw", "--prompt", "a", "--max-tokens", "1", *flags
        )

    return run


def assert_refused(result, path, message):
    assert result.returncode in (1, 2), result.stderr
    assert path.name in result.stderr
    assert re.search(message, result.stderr), result.stderr


def infinite_offset():
    kind, blocks = random_blocks(Type.Q4_K, (512, 256), "")
    blocks[7, 2:4] = [0, 0x7C]
    return kind, blocks


@pytest.mark.parametrize(
    ("part", "key", "value", "message"),
    [
        ("tensors", UP, None, f'"{UP}" is missing'),
        ("tensors", UP, np.zeros((3, 256), np.float32), rf'"{UP}": its shape is \[3, 256\]'),
        ("tensors", UP, (Type.IQ2_XS, np.zeros((512, 74), np.uint8)), f'"{UP}": its type IQ2_XS'),
        ("tensors", UP, infinite_offset(), f'"{UP}": the scale of block 0 of row 7 is not finite'),
        ("tensors", "blk.2.ffn_up.weight", np.zeros(3, np.float32), "blk.2.*no such tensor"),
        ("tensors", "output_norm.weight", random_blocks(Type.Q8_0, (256,), ""), "type is Q8_0"),
        ("tensors", "output.weight", random_blocks(Type.MXFP4, (258, 256), ""), "be in MXFP4"),
        ("tensors", "rope_freqs.weight", np.zeros(32, np.float32), "32 positive floats"),
        ("settings", "block_count", None, "llama.block_count is missing"),
        ("settings", "attention.head_count", [4, 2], "head_count differs by layer"),
        ("settings", "expert_count", 8, '"num_experts_per_tok" is missing'),
        ("settings", "rope.dimension_count", 16, "rope.dimension_count must equal"),
        ("settings", "rope.scaling.type", "dynamic", "dynamic"),
        ("metadata", "general.type", "adapter", "LoRA adapter"),
        ("metadata", "split.count", 3, "split.count 3"),
        ("metadata", "tokenizer.ggml.pre", None, "tokenizer.ggml.pre is missing"),
        ("metadata", "tokenizer.ggml.pre", "viking", 'tokenizer.ggml.pre is "viking"'),
        ("settings", "attention.causal", False, "llama.attention.causal is supported only"),
        ("metadata", "tokenizer.ggml.model", "bert", '"bert" is not supported'),
        ("metadata", "tokenizer.ggml.eos_token_id", 258, "eos_token_id is not the id"),
        ("metadata", "tokenizer.ggml.token_type", [1, 1], "give each token a type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_inconsistent_model_is_refused(run, model, tmp_path, part, key, value, message):
    getattr(model, part)[key] = value
    if value is None:
        del getattr(model, part)[key]
    path = model.write(tmp_path / "my model.gguf")
    assert_refused(run(path), path, message)


def test_a_damaged_file_is_refused(run, model, tmp_path):
    path = model.write(tmp_path / "model.gguf")
    whole = path.read_bytes()
    for content, message in [
        (whole[:-50], "bytes past the end of the file"),
        (whole[:2000], "tokenizer.ggml.tokens.*truncated"),
        (b"", "not a GGUF file"),
        (b"<!DOCTYPE html>", "not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"GGUF\0\0\0\3" + whole[8:], "big-endian"),
        (whole[:8] + struct.pack("<Q", 2**60) + whole[16:], "tensors; the limit is"),
        (whole.replace(b"llama", b"mamba"), '"mamba" is not supported'),
    ]:
        path.write_bytes(content)
        assert_refused(run(path), path, message)


def test_tokens_whose_merges_would_fill_the_memory_are_refused(run, model, tmp_path):
    tokens = ["a" * size for size in range(1, 1001)]
    settings = {
        "model": "llama",
        "tokens": tokens,
        "token_type": [1] * 1000,
        "scores": [0.0] * 1000,
    }
    model.metadata = {f"tokenizer.ggml.{key}": value for key, value in settings.items()}
    path = model.write(tmp_path / "model.gguf")
    assert_refused(run(path), path, "too many or too long")


def test_a_missing_part_is_named(run, model, tmp_path):
    model.write(tmp_path / "m.gguf", split_max_tensors=11)
    missing = tmp_path / "m-00002-of-00002.gguf"
    missing.unlink()
    assert_refused(run(tmp_path), missing, "No such file")


def test_what_cannot_use_quantized_weights_says_so(run, lockstep, model, tmp_path):
    path = model.write(tmp_path / "model.gguf")
    assert "cannot run Q4_K weights; use int8 or fp32" in run(path, "--precision", "bf16").stderr
    converted = lockstep("convert", "--model", path, "--to", "bf16", "--out", tmp_path / "out")
    assert_refused(converted, path, "only safetensors")
    chat = lockstep("generate", "--model", path, "--prompt", "a")
    assert "no chat template" in chat.stderr


def test_random_damage_to_the_header_never_crashes(run, model, tmp_path):
    path = model.write(tmp_path / "model.gguf")
    whole, reader = path.read_bytes(), GGUFReader(path)
    # The settings and the list of tensors, and not the long list of tokens between them.
    places = [*range(400), *range(reader.tensors[0].field.offset, reader.data_offset)]
    del reader
    chance = random.Random(0)
    refused_count = 0
    for _ in range(120):
        damaged = bytearray(whole)
        at = chance.choice(places)
        damaged[at] = chance.choice(
            [0, 1, 0x7F, 0x80, 0xFF, damaged[at] ^ 1 << chance.randrange(8)]
        )
        path.write_bytes(damaged)
        result = run(path)
        assert result.returncode in (0, 1, 2), (at, damaged[at], result.stderr)
        refused_count += result.returncode != 0
    assert refused_count > 50
