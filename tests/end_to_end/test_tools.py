"""Tool calls in each framing, under published chat templates, through OpenAI's SDK and gRPC."""

import json
from dataclasses import dataclass
from pathlib import Path

import jsonschema
import openai
import pytest
from end_to_end.api import PERSON, ComputeClient
from end_to_end.processes import Server, openai_client
from lockstep_client import Client
from openai.lib.streaming.chat import ChatCompletionStreamState
from support.scripted_models import HARMONY, write_scripted_model
from support.tiny_models import generate
from tokenizers import Tokenizer

PLACE = {
    "type": "object",
    "properties": {
        "city": {"enum": ["Oslo", 'a "}" é']},
        "days": {"type": "array", "items": {"type": "object", "maxProperties": 1}, "maxItems": 1},
    },
    "required": ["city"],
    "additionalProperties": False,
}
SCHEMAS = {"weather": PLACE, "weather_now": {"maxProperties": 0}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "Rain?", "parameters": PLACE},
    },
    {"type": "function", "function": {"name": "weather_now"}},
]
QUESTION = [{"role": "user", "content": "Rain in Oslo?"}]
TAGS = ["<tool_call>", "</tool_call>"]
# The template, the control tokens, the other added tokens, and what the model wants to write.
FRAMINGS = {
    "harmony": (
        "gptoss",
        [f"<|{name}|>" for name in HARMONY],
        [],
        ["<|channel|>commentary<|message|>Let me see<|end|>"],
    ),
    "tags": (
        "qwen3",
        ["<|im_end|>"],
        ["<think>", "</think>", *TAGS],
        ["\n<think>Hm</think>Let me see<tool_call>"],
    ),
    "control tags": ("qwen2_5", ["<|im_end|>", *TAGS], [], ["\nLet me see<tool_call>"]),
    "plain": ("smollm2", ["<|im_end|>"], ['{"tool":'], ['\nLet me see{"tool":']),
}


@dataclass
class Served:
    framing: str
    folder: Path
    server: Server

    def fields(self, **fields):
        return {"model": "m", "messages": QUESTION, "tools": TOOLS, "max_tokens": 300} | fields

    def ask(self, **fields):
        return (
            openai_client(self.server).chat.completions.create(**self.fields(**fields)).choices[0]
        )

    def stream(self, **fields):
        """The deltas, and the choice that the SDK makes of them."""
        state = ChatCompletionStreamState()
        chunks = list(
            openai_client(self.server).chat.completions.create(stream=True, **self.fields(**fields))
        )
        for chunk in chunks:
            state.handle_chunk(chunk)
        return [
            chunk.choices[0].delta for chunk in chunks
        ], state.current_completion_snapshot.choices[0]


@pytest.fixture(scope="module", params=FRAMINGS)
def model(request, build, smol, tmp_path_factory):
    folder = write_scripted_model(tmp_path_factory.mktemp("tools"), smol, *FRAMINGS[request.param])
    flags = ["--model", folder, "--served-model-name", "m", "--max-model-len", 8192, "--http", 0]
    # A scripted model does not end its arguments by itself.
    with Server(build / "bin/lockstep", "serve", *flags, "--forced-end") as server:
        yield Served(request.param, folder, server)


def calls_of(choice):
    calls = [
        (each.function.name, json.loads(each.function.arguments))
        for each in choice.message.tool_calls or []
    ]
    for name, arguments in calls:
        jsonschema.validate(arguments, SCHEMAS[name])
    return calls


def test_auto_streams_text_and_a_call_and_the_result_goes_back(model):
    deltas, streamed = model.stream()
    whole = model.ask()
    for choice in (streamed, whole):
        assert (choice.message.content, choice.finish_reason) == ("Let me see", "tool_calls")
    assert calls_of(streamed) == calls_of(whole) != []
    assert [bool(delta.content) for delta in deltas].index(True) <= [
        bool(delta.tool_calls) for delta in deltas
    ].index(True)

    results = [
        {"role": "tool", "tool_call_id": call.id, "content": "Drizzle"}
        for call in whole.message.tool_calls
    ]
    answer = model.ask(
        messages=[*QUESTION, whole.message, *results], tool_choice="none", max_tokens=20
    )
    assert answer.message.tool_calls is None
    assert answer.message.content.startswith("Let me see")
    assert not any(opener in answer.message.content for opener in ["<tool_call>", '{"tool":'])


def test_the_model_is_shown_each_call_with_its_own_result(model):
    calls = [
        {
            "id": "a",
            "type": "function",
            "function": {"name": "weather", "arguments": '{"city": "Oslo"}'},
        },
        {"id": "b", "type": "function", "function": {"name": "weather_now", "arguments": "{}"}},
    ]
    turns = [*QUESTION, {"role": "assistant", "extra_json": json.dumps({"tool_calls": calls})}]
    turns += [
        {"role": "tool", "content": text, "extra_json": json.dumps({"tool_call_id": id_})}
        for id_, text in [("a", "wet"), ("b", "dry")]
    ]
    ids = ComputeClient(model.server.channel).tokenize(
        prompt={"chat": {"messages": turns, "tools_json": json.dumps(TOOLS)}}
    )
    text = Tokenizer.from_file(str(model.folder / "tokenizer.json")).decode(
        ids, skip_special_tokens=False
    )
    expected = {
        "harmony": [
            'json<|message|>{"city": "Oslo"}<|call|>',
            'functions.weather_now to=assistant<|channel|>commentary<|message|>"dry"',
        ],
        "plain": [
            '{"tool": "weather", "arguments": {"city":"Oslo"}}',
            "Result of weather: wet\nResult of weather_now: dry",
        ],
    }.get(model.framing, ['"arguments": {"city": "Oslo"}}', "<tool_response>\ndry"])
    assert [part for part in ["Rain?", *expected] if part not in text] == []


def test_sampled_calls_are_valid_under_each_choice(model):
    counts = set()
    end = json.loads((model.folder / "config.json").read_text())["eos_token_id"]
    for seed in range(8):
        fields = {"temperature": 3, "seed": seed, "extra_body": {"max_reasoning_tokens": 2}}
        fields["logit_bias"] = {end: -6}
        any_number = model.ask(tool_choice="required", **fields)
        assert (
            calls_of(model.stream(tool_choice="required", **fields)[1]) == calls_of(any_number)
            or any_number.finish_reason == "length"
        )
        counts.add(len(calls_of(any_number)))
        assert not any_number.message.content
        assert (
            len(
                calls_of(
                    model.stream(tool_choice="required", parallel_tool_calls=False, **fields)[1]
                )
            )
            == 1
        )
        named = model.stream(
            tool_choice={"type": "function", "function": {"name": "weather"}}, **fields
        )[1]
        assert [name for name, _ in calls_of(named)] == ["weather"]
    assert max(counts) > 1


def test_tools_and_a_response_format_give_one_or_the_other(model):
    schema = {"type": "json_schema", "json_schema": {"name": "person", "schema": PERSON}}
    kinds = set()
    for seed in range(20):
        fields = {
            "temperature": 30,
            "seed": seed,
            "response_format": schema,
            "extra_body": {"max_reasoning_tokens": 2},
        }
        choice = model.stream(**fields)[1]
        kinds.add(bool(calls_of(choice)))
        if calls_of(choice):
            assert not choice.message.content
        else:
            jsonschema.validate(json.loads(choice.message.content), PERSON)
    assert kinds == {True, False}


def test_a_cut_call_never_passes_for_one(model):
    reasons = set()
    for budget in range(20, 90, 3):
        try:
            choice = model.ask(tool_choice="required", max_tokens=budget)
        except openai.BadRequestError:
            continue
        assert bool(choice.message.tool_calls) == (choice.finish_reason == "tool_calls")
        assert hasattr(choice, "forced_token_count") == (choice.finish_reason == "length")
        reasons.add(choice.finish_reason)
    assert "length" in reasons
    cut = {"tool_choice": "required", "max_tokens": 19, "extra_body": {"no_forced_end": True}}
    assert model.stream(**cut)[1].finish_reason == model.ask(**cut).finish_reason == "length"


def test_grpc_gives_the_same_calls_and_a_receipt_that_holds_them(model, lockstep):
    with Client(model.server.address) as client:
        reply = client.generate(QUESTION, tools=TOOLS, parallel_tool_calls=False, max_tokens=300)
    over_http = model.ask(parallel_tool_calls=False)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == calls_of(over_http)
    assert reply.digest == over_http.digest
    forged = json.loads(reply.receipt)
    forged["tool_calls"][0]["name"] = "other"
    report = lockstep(
        "verify", "--model", model.folder, "-", stdin=f"{reply.receipt}\n{json.dumps(forged)}"
    )
    assert [line.split(": ")[1] for line in report.stdout.splitlines()[:2]] == [
        "verified",
        "WRONG ANSWER",
    ]


@pytest.mark.parametrize("opener", ['{ "tool":', '{\n  "tool" :', "{'tool':"])
def test_no_spacing_gets_a_call_past_none(build, smol, tmp_path, opener):
    script = f"\nSee{opener}!"
    folder = write_scripted_model(tmp_path, smol, "smollm2", ["<|im_end|>"], [opener], [script])
    line = {"messages": QUESTION, "max_tokens": 9}
    free, held = generate(build, folder, [line, line | {"tools": TOOLS, "tool_choice": "none"}])
    assert (free["text"], held["text"]) == (f"See{opener}!", "See")


def test_a_call_that_is_spaced_or_misspelled_is_still_a_call(build, smol, lockstep, tmp_path):
    script = '\nSee{\n  "tool_name'
    folder = write_scripted_model(
        tmp_path, smol, "smollm2", ["<|im_end|>"], ['{\n  "tool'], [script]
    )
    line = {"messages": QUESTION, "tools": TOOLS[1:], "min_tokens": 9}
    [reply] = generate(build, folder, [line | {"max_tokens": 60, "forced_end": True}])
    assert (reply["text"], reply["tool_calls"][0]["name"]) == ("See", "weather_now")
    cut = json.dumps(line | {"max_tokens": 9})
    assert lockstep("generate", "--model", folder, "--batch", "-", stdin=cut).returncode == 1
    # A key that only begins alike is text.
    text = {"kind": "lark", "grammar": reply["constraint"]["grammar"], "accept": ['{"tooltip": 1}']}
    assert '"complete"' in lockstep("check", "--batch", "-", stdin=json.dumps(text)).stdout


def function(name, **fields):
    return {"type": "function", "function": {"name": name, **fields}}


EXOTIC = function("odd", strict=True, parameters={"properties": {"a": {"pattern": "(a)\\1"}}})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tools": [function("a"), function("a")]}, 'tools[1]: an earlier tool is called "a"'),
        ({"tools": [function('a" | "b')]}, "tools[0]: name: expected 1 to 128"),
        (
            {"tools": [function("a", strict=True, parameters={"type": "string"})]},
            "the schema of an object",
        ),
        ({"tools": [{"type": "web_search"}]}, 'tools[0]: type: expected "function"'),
        ({"tools": [*TOOLS, EXOTIC]}, 'the parameters of "odd": #/properties/a/pattern'),
        ({"tool_choice": function("absent")}, 'no tool is called "absent"'),
        ({"tools": [], "tool_choice": "required"}, "there are no tools"),
        (
            {"extra_body": {"structured_outputs": {"regex": "a"}}},
            "beside tools it must be a JSON Schema",
        ),
        ({"extra_body": {"structured_outputs": {"json": '{} | "a"'}}}, "line 1, column"),
    ],
)
def test_bad_tools_are_refused_by_name(served, fields, message):
    with pytest.raises(openai.BadRequestError) as caught:
        Served("plain", Path(), served).ask(model="org/smol", **fields)
    assert message in caught.value.body["message"]


def test_a_real_model_calls_a_tool_and_a_lenient_one_reports_what_it_left_out(served):
    named = {"tool_choice": function("weather"), "model": "org/smol"}
    assert calls_of(Served("plain", Path(), served).ask(**named))[0][1]["city"] == "Oslo"
    with Client(served.address) as client:
        reply = client.generate("Hi", tools=[EXOTIC], lenient_tools=True, max_tokens=3)
    assert reply.left_out[0].startswith('the parameters of "odd": #/properties/a/pattern')
