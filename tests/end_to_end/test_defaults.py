"""With default settings, a real model's answer is the one that the request's author meant."""

import datetime
import json
import shutil
import subprocess
from pathlib import Path

import openai
import pytest
from end_to_end.api import TIMEOUT_SECONDS, ComputeClient, chat, compute
from end_to_end.processes import Server, environment, openai_client
from support.local_hub import NAME, LocalHub
from tokenizers import Tokenizer

REPORTED = {
    row["id"]: row["body"]
    for row in map(json.loads, Path(__file__).with_name("reported-requests.jsonl").open())
}
PAYMENT = {
    "type": "object",
    "properties": {
        "payee": {"type": "string"},
        "amount": {"type": "number"},
        "currency": {"type": "string"},
        "approved": {"type": "boolean"},
    },
    "required": ["payee", "amount", "currency", "approved"],
}
UNPAID = "Pay Northwind Traders 4500 GBP. The payment was not approved."


def ask(server, **body):
    client = openai_client(server)
    return client.chat.completions.create(model=None, messages=[], extra_body=body).choices[0]


def user(text):
    return [{"role": "user", "content": text}]


def format_of(schema, **fields):
    return {"type": "json_schema", "json_schema": {"name": "r", "schema": schema, **fields}}


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("undeclared-keys", {"colour": "red", "size": "large"}),
        ("nullable-invents", {"title": "Moss", "year": None}),
        ("integer-point-zero", {"kg": 12}),
    ],
)
def test_a_reported_answer_is_right(served, name, answer):
    choice = ask(served, **REPORTED[name])
    assert choice.finish_reason == "stop"
    assert json.loads(choice.message.content, parse_float=str) == answer


def test_a_time_ends_and_python_reads_it(served):
    choice = ask(served, **REPORTED["time-zeros"] | {"max_tokens": 80})
    found = datetime.datetime.fromisoformat(json.loads(choice.message.content)["at"])
    assert found.replace(tzinfo=None, microsecond=0) == datetime.datetime(2024, 11, 2, 18, 20, 31)
    schema = format_of({"type": "string", "format": "time"})
    choice = ask(
        served, messages=user("The shop opens at 09:30."), response_format=schema, max_tokens=80
    )
    assert choice.finish_reason == "stop"


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("tool-key-order", {"start": 20, "end": 45}), ("no-argument-tool", {})],
)
def test_a_reported_call_is_right(served, name, arguments):
    choice = ask(served, **REPORTED[name])
    assert choice.finish_reason == "tool_calls"
    written = json.loads(choice.message.tool_calls[0].function.arguments)
    assert {key: value for key, value in written.items() if key != "path"} == arguments


@pytest.mark.parametrize(
    ("name", "left_out"),
    [
        ("tool-required-null", []),
        ("tool-schema-options", []),
        ("one-tool-poisons", []),
        ("sloppy-tool-schema", ['the parameters of "order": #/properties/item/$ref']),
    ],
)
def test_a_tool_that_is_not_strict_fails_no_request(served, name, left_out):
    listed = getattr(ask(served, **REPORTED[name] | {"lenient_tools": None}), "left_out", [])
    assert [": ".join(line.split(": ")[:2]) for line in listed] == left_out


@pytest.mark.parametrize(
    "parameters",
    [{"type": "dict"}, "none", [], {"not": {}}, {"required": ["a"], "properties": {"a": False}}],
)
def test_parameters_that_cannot_be_enforced_fail_only_a_strict_tool(served, parameters):
    def call(**fields):
        tool = {"type": "function", "function": {"name": "f", "parameters": parameters, **fields}}
        return ask(served, messages=user("Hi"), tools=[tool], max_tokens=1)

    assert call().left_out[0].startswith('the parameters of "f": #')
    with pytest.raises(openai.BadRequestError):
        call(strict=True)


@pytest.mark.parametrize("forced_end", [False, True])
def test_a_text_that_cannot_go_on_needs_no_room_for_an_end_token(served, forced_end):
    choice = ask(served, **REPORTED["one-token-choice"], forced_end=forced_end)
    assert (choice.message.content in ("Yes", "No"), choice.finish_reason) == (True, "stop")
    assert len(choice.logprobs.content[0].top_logprobs) == 2


def test_a_text_that_could_go_on_is_cut_and_a_whole_json_value_is_not(client):
    cut = client.generate(chat("A year?", constraint={"regex": "[0-9]{2,9}!?"}, max_tokens=2))
    assert cut.summary.finish_reason == compute.FINISH_REASON_LENGTH
    schema = {"json_schema": '{"type": "boolean"}'}
    whole = client.generate(chat("Is ice cold?", constraint=schema))
    count = next(
        n
        for n in range(1, 9)
        if client.generate(
            chat("Is ice cold?", constraint=schema, max_tokens=n)
        ).output.text.strip()
        == whole.output.text.strip()
    )
    tight = client.generate(chat("Is ice cold?", constraint=schema, max_tokens=count))
    assert (tight.summary.finish_reason, 2 in tight.output.token_ids) == (
        compute.FINISH_REASON_STOP,
        False,
    )


def test_no_value_is_made_up_unless_the_request_or_the_server_asks(served, build, smol):
    body = {"messages": user(UNPAID), "response_format": format_of(PAYMENT), "max_tokens": 24}

    def is_forced(server, **fields):
        choice = ask(server, **body, **fields)
        assert choice.finish_reason == "length"
        assert choice.message.content.rstrip().endswith("}") == hasattr(
            choice, "forced_token_count"
        )
        return hasattr(choice, "forced_token_count")

    assert (is_forced(served), is_forced(served, forced_end=True)) == (False, True)
    with pytest.raises(openai.BadRequestError, match="no_forced_end"):
        ask(served, **body, forced_end=True, no_forced_end=True)
    flags = ["--model", smol, "--http", 0, "--forced-end", "--max-model-len", 512]
    with Server(build / "bin/lockstep", "serve", *flags) as server:
        assert is_forced(server)
        assert not is_forced(server, no_forced_end=True)
        assert not is_forced(server, forced_end=False)


def test_cut_constrained_replies_are_counted_and_fail_the_command(lockstep, served):
    start = ["generate", "--server", served.address, "--max-tokens", 2]
    digits = ["--regex", "[0-9]{4}", "--prompt", "A year?"]
    for flags in ([], ["--json"]):
        result = lockstep(*start, *digits, *flags)
        assert (result.returncode, "1 constrained reply was cut" in result.stderr) == (1, True)
        assert lockstep(*start, "--prompt", "Tell a story.", *flags).returncode == 0
    tool = {"type": "function", "function": {"name": "f"}}
    lines = [
        {"prompt": "A year?", "kind": "regex", "grammar": "[0-9]{4}"},
        {"prompt": "Now", "tools": [tool], "tool_choice": "required"},
        {"prompt": "Tell a story."},
        {"prompt": "A digit?", "kind": "regex", "grammar": "[0-9]"},
    ]
    result = lockstep(*start, "--batch", "-", stdin="\n".join(map(json.dumps, lines)))
    reasons = [json.loads(line)["finish_reason"] for line in result.stdout.splitlines()]
    assert reasons == ["length", "length", "length", "stop"]
    assert (result.returncode, "2 constrained replies were cut" in result.stderr) == (1, True)


def test_the_description_of_a_response_format_is_shown(served, smol):
    schema = format_of({"type": "boolean"}, description="Whether it is a fruit.")
    choice = ask(served, messages=user("Plum"), response_format=schema, receipt=True, max_tokens=1)
    receipt = json.loads(choice.receipt)
    prompt = Tokenizer.from_file(str(smol / "tokenizer.json")).decode(receipt["prompt_token_ids"])
    assert '{"type":"boolean"}\nWhether it is a fruit.\n\nPlum' in prompt
    assert receipt["request"]["schema_description"] == "Whether it is a fruit."


def test_an_empty_choice_takes_nothing_from_the_others(served):
    def shares(texts):
        generation = chat(
            "Is ice cold?", constraint={"choice": {"texts": texts}}, choice_probabilities=True
        )
        return list(ComputeClient(served.channel).generate(generation).summary.choice_probabilities)

    *others, empty = shares(["Yes", "No", ""])
    assert empty < 0.01
    assert others == pytest.approx(shares(["Yes", "No"]), abs=0.01)


def test_an_adapter_beside_the_weights_is_refused(lockstep, byte_model, tmp_path):
    folder = shutil.copytree(byte_model, tmp_path / "tuned")
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    flags = ["--prompt", "a", "--raw", "--max-tokens", 1]
    hub = LocalHub({file.name: file.read_bytes() for file in folder.iterdir()})
    try:
        variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        for model in (folder, NAME):
            result = lockstep("generate", "--model", model, *flags, **variables)
            assert (result.returncode, "LoRA adapter" in result.stderr) == (2, True)
    finally:
        hub.stop()


def test_with_standard_error_closed_no_log_line_reaches_the_results(build, byte_model, tmp_path):
    lines = [{"prompt": "a", "raw": True, "max_tokens": 1}, {"prompt": 1}]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, lines)))
    command = [
        build / "bin/lockstep",
        "generate",
        "--model",
        byte_model,
        "--batch",
        "in",
        "--out",
        "out",
    ]
    # This KV type is downgraded for this kernel, with a warning.
    command += ["--device", "cpu", "--attention", "plain", "--kv-type", "int8"]
    closing = ["sh", "-c", 'exec "$@" 2>&-', "sh", *command]
    result = subprocess.run(closing, cwd=tmp_path, env=environment(), timeout=TIMEOUT_SECONDS)
    results = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert (result.returncode, ["error" in each for each in results]) == (1, [False, True])


def test_under_auto_a_small_model_calls_a_tool_and_then_answers_in_words(served):
    numbers = {
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
        "required": ["a", "b"],
    }
    function = {
        "name": "add",
        "description": "Add two numbers",
        "parameters": {"type": "object"} | numbers,
    }
    body = {"tools": [{"type": "function", "function": function}], "max_tokens": 40}
    assert ask(served, messages=user("Hello!"), **body).message.tool_calls is None
    question = user("Add 17 and 25.")
    turn = ask(served, messages=question, **body).message
    [call] = turn.tool_calls
    assert json.loads(call.function.arguments) == {"a": 17, "b": 25}
    result = {"role": "tool", "tool_call_id": call.id, "content": "42"}
    for choice in ("auto", "none"):
        answer = ask(
            served, messages=[*question, turn.model_dump(), result], tool_choice=choice, **body
        )
        assert (answer.message.tool_calls, "{" in answer.message.content) == (None, False)
