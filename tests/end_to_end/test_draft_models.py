"""A draft model and a prediction head, through the flags and the real grammar service."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from end_to_end.api import ComputeClient, chat, raw
from support.family_models import WITH_TOWERS, write_family_model

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "story": {"type": "string", "maxLength": 80}},
    "required": ["name", "story"],
}
LINES = [
    {"prompt": "Why is the sky blue?", "max_tokens": 24},
    {"prompt": "Why is the sea salty?", "max_tokens": 24, "temperature": 0.7, "seed": 4},
    {"prompt": "Invent a person.", "grammar": PERSON, "max_tokens": 40, "forced_end": True},
]


def digests(lockstep, model, *flags):
    text = "\n".join(map(json.dumps, LINES))
    result = lockstep("generate", "--model", model, "--batch", "-", *flags, stdin=text)
    assert result.returncode == 0, result.stderr
    replies = [json.loads(line) for line in result.stdout.splitlines()]
    return [(reply["fingerprint"], reply["digest"]) for reply in replies]


def test_a_draft_model_and_packing_change_no_digest(lockstep, smol, tmp_path):
    converted = tmp_path / "the model in MXFP4"
    assert lockstep("convert", "--model", smol, "--to", "mxfp4", "--out", converted).returncode == 0
    plain = digests(lockstep, smol, "--no-drafts", "--no-packed-weights")
    assert digests(lockstep, smol, "--draft-model", converted) == plain


def test_a_draft_model_is_asked_and_named(grammar_server, start_compute, smol):
    with start_compute(grammar_server.address, "--draft-model", smol) as server:
        client = ComputeClient(server.channel)
        client.generate(chat("Why is the sky blue?", max_tokens=16))
        assert server.metrics()["draft_model_tokens_total"] > 0
        assert server.metrics()["draft_tokens_accepted_total"] > 0
        assert client.info().plan.draft_model == "separate"


def test_a_vocabulary_that_differs_is_refused_with_the_first_difference(lockstep, smol, tmp_path):
    shutil.copytree(smol, tmp_path / "draft", copy_function=os.symlink)
    tokenizer = json.loads((smol / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    (tmp_path / "draft/tokenizer.json").unlink()
    (tmp_path / "draft/tokenizer.json").write_text(json.dumps(tokenizer))
    flags = ["--draft-model", tmp_path / "draft", "--prompt", "Hi"]
    result = lockstep("generate", "--model", smol, *flags)
    assert result.returncode != 0
    assert "--draft-model: its vocabulary differs" in result.stderr
    assert f'token {ids["b"]} is "b" in the draft model and "a" in the model' in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--no-drafts"], "cannot be used with --no-drafts"), ([], "--draft-model: ")],
)
def test_a_draft_model_that_cannot_serve_is_refused(lockstep, smol, tmp_path, flags, message):
    result = lockstep(
        "generate", "--model", smol, "--draft-model", tmp_path, "--prompt", "Hi", *flags
    )
    assert (result.returncode != 0, message in result.stderr) == (True, True)


@pytest.mark.parametrize("name", ["qwen3.5", "qwen3.5 experts", "qwen3-next"])
@pytest.mark.parametrize("is_gguf", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_published_layouts_prediction_head_is_used_without_a_flag(
    name, is_gguf, grammar_server, start_compute, smol, tmp_path, request
):
    model = tmp_path / "model"
    write_family_model(name, model, smol, with_towers=name in WITH_TOWERS)
    if is_gguf:
        converter = Path(__file__).parents[1] / "support/run_converter.py"
        source = request.getfixturevalue("llama_cpp").source
        subprocess.run([sys.executable, converter, source, model], check=True)
        model = model.with_suffix(".gguf")
    with start_compute(grammar_server.address, model=model) as server:
        client = ComputeClient(server.channel)
        assert client.info().plan.draft_model == "prediction_head"
        client.generate(raw("Hi", min_tokens=8, max_tokens=8))
        assert server.metrics()["draft_model_tokens_total"] > 0
