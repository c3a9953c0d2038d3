"""Reasoning and then a constrained answer, under published chat templates and both services."""

import json

import jsonschema
import pytest
from end_to_end.api import PERSON, ComputeClient, chat, compute, raw
from end_to_end.processes import Server
from support.scripted_models import HARMONY, write_scripted_model
from support.tiny_models import generate

SCHEMA = {"json_schema": json.dumps(PERSON)}


@pytest.fixture(scope="module")
def harmony(smol, tmp_path_factory):
    scripts = [
        "<|start|>assistant<|channel|>analysis<|message|>Let me see<|end|><|start|>",
        "?<|call|>",
    ]
    names = [f"<|{name}|>" for name in HARMONY]
    return write_scripted_model(
        tmp_path_factory.mktemp("harmony"), smol, "gptoss", names, [], scripts
    )


@pytest.fixture(scope="module")
def tags(smol, tmp_path_factory):
    script = "\n<think>Let me see</think>Done<|im_end|>"
    folder = tmp_path_factory.mktemp("tags")
    return write_scripted_model(
        folder, smol, "qwen3", ["<|im_end|>"], ["<think>", "</think>"], [script]
    )


@pytest.fixture(scope="module", params=["harmony", "tags"])
def thinker(request, build):
    model = request.getfixturevalue(request.param)
    with Server(
        build / "bin/lockstep", "serve", "--model", model, "--max-model-len", 999
    ) as server:
        yield ComputeClient(server.channel)


def test_the_thinking_streams_apart_and_the_constraint_holds_the_answer(thinker):
    parts = list(thinker.stream(chat("Who?", constraint=SCHEMA, max_tokens=200)))
    assert "".join(part.output.reasoning for part in parts) == "Let me see"
    jsonschema.validate(json.loads("".join(part.output.text for part in parts)), PERSON)
    whole = thinker.generate(chat("Who?", constraint=SCHEMA, max_tokens=200))
    assert (whole.output.reasoning, whole.summary.digest) == (
        "Let me see",
        parts[-1].summary.digest,
    )
    assert 3 < whole.summary.usage.reasoning_token_count < len(whole.output.token_ids)


@pytest.mark.parametrize(("budget", "thought"), [(0, ""), (2, "Let me"), (50, "Let me see")])
def test_a_budget_closes_the_thinking_and_the_answer_ends_naturally(thinker, budget, thought):
    choice = {"choice": {"texts": ["yes"]}}
    reply = thinker.generate(chat("Well?", constraint=choice, max_reasoning_tokens=budget))
    assert (reply.output.reasoning.strip(), reply.output.text) == (thought, "yes")
    assert reply.summary.finish_reason == compute.FINISH_REASON_STOP


def test_without_a_budget_for_thinking_none_is_spent_on_its_frame(build, harmony):
    request = {
        "prompt": "Hi",
        "kind": "regex",
        "grammar": "Let me see|x",
        "max_reasoning_tokens": 0,
        "forced_end": True,
    }
    replies = generate(build, harmony, [request | {"max_tokens": n} for n in range(9, 20)])
    assert {(reply["text"], reply["finish_reason"]) for reply in replies} == {
        ("Let me see", "stop")
    }


def test_a_forced_end_always_has_its_count(build, harmony):
    request = {"prompt": "Hi", "kind": "regex", "grammar": "x", "forced_end": True}
    replies = generate(build, harmony, [request | {"max_tokens": n} for n in range(9, 20)])
    assert 0 in [r["forced_token_count"] for r in replies if r["finish_reason"] == "forced_end"]


def test_harmony_stops_on_return_and_call_but_not_on_end(build, harmony):
    prompts = ["!", "?", "<|start|>assistant<|channel|>final<|message|>Let me"]
    replies = generate(
        build, harmony, [{"prompt": p, "raw": True, "max_tokens": 4} for p in prompts]
    )
    assert [reply["finish_reason"] for reply in replies] == ["stop", "stop", "length"]
    assert replies[0]["token_ids"] != replies[1]["token_ids"]
    assert replies[2]["text"] == " see"


def test_the_command_line_keeps_the_thinking_off_standard_output(lockstep, tags):
    flags = ["generate", "--model", tags, "--prompt", "Well?"]
    result = lockstep(*flags)
    assert (result.returncode, result.stdout) == (0, "Done\n")
    assert "Let me see\n" in result.stderr
    line = json.loads(
        lockstep(*flags, "--json", "--choice", "no", "--max-reasoning-tokens", 1).stdout
    )
    assert (line["reasoning"].strip(), line["text"]) == ("Let", "no")


def test_a_template_that_turns_thinking_off_is_followed(build, tags):
    request = {"prompt": "Well?", "variables": {"enable_thinking": False}, "max_tokens": 9}
    [reply] = generate(build, tags, [request | {"kind": "regex", "grammar": "no"}])
    assert (reply["text"], "reasoning" in reply) == ("no", False)


def test_a_real_model_without_such_tokens_thinks_where_its_prompt_opens_a_tag(client):
    prompt = "Who wrote Emma, and how old was she?\n<think>\n"
    reply = client.generate(raw(prompt, constraint=SCHEMA, max_reasoning_tokens=12, max_tokens=90))
    assert len(reply.output.reasoning) > 12
    jsonschema.validate(json.loads(reply.output.text), PERSON)
