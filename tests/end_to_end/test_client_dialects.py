"""What the clients of OpenAI, vLLM and llama.cpp send to chat completions."""

import json
import re

import pytest
import transformers
from end_to_end.processes import post_json
from end_to_end.test_defaults import REPORTED
from lockstep_client import Client
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from tokenizers import Tokenizer

CHAT = "/v1/chat/completions"
FRUIT = {"messages": [{"role": "user", "content": "Name a fruit."}], "max_tokens": 12}
LIST = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2}


def complete(server, body):
    status, reply = post_json(server, CHAT, body)
    assert status == 200, reply
    return ChatCompletion.model_validate(reply)


def text_of(server, body):
    return complete(server, body).choices[0].message.content


def prompt_of(server, body):
    receipt = complete(server, body | {"receipt": True, "max_tokens": 1}).choices[0].receipt
    return post_json(server, "/detokenize", {"tokens": json.loads(receipt)["prompt_token_ids"]})[1][
        "prompt"
    ]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("whitespace-option", r' ?\{ ?"n": ?-?\d+ ?\} ?'),
        ("llamacpp-constraint-fields", r'\s*\{\s*"n":\s*-?\d+\s*\}\s*'),
        ("structural-tag", r"(?s)((?!<count).)+"),
        ("max-tokens-over-context", "pear|fig"),
        ("assistant-prefill", " Lima.*"),
        ("hint-fields", r"(?s).+"),
    ],
)
def test_a_reported_request_gets_the_right_text(served, name, pattern):
    assert re.fullmatch(pattern, text_of(served, REPORTED[name]))


def test_a_trigger_is_followed_by_its_structure(served):
    body = REPORTED["structural-tag"] | {"forced_end": True, "max_tokens": 30}
    body["messages"] = [{"role": "user", "content": "Repeat this: <count>3</count>"}]
    text = text_of(served, body | {"logit_bias": {"44": 5}})  # The token "<".
    values = re.findall(r"<count>(.*?)</count>", text, re.DOTALL)
    assert 0 < text.count("<count") == len(values)
    assert all(isinstance(json.loads(value)["n"], int) for value in values)


def test_custom_and_allowed_tools_are_called(served):
    call = complete(served, REPORTED["custom-tool"]).choices[0].message.tool_calls[0]
    assert (call.type, call.custom.input in ("lamp on", "lamp off")) == ("custom", True)
    _, chunks = post_json(served, CHAT, REPORTED["custom-tool"] | {"stream": True})
    parts = [
        part for chunk in chunks for part in chunk["choices"][0]["delta"].get("tool_calls", [])
    ]
    assert (
        "".join(part["custom"]["input"] for part in parts if part["index"] == 0)
        == call.custom.input
    )
    turn = {"role": "assistant", "tool_calls": [call.model_dump()]}
    shown = prompt_of(served, {"messages": [*FRUIT["messages"], turn]})
    assert f'{{"tool": "lamp", "arguments": {{"input":"{call.custom.input}"}}}}' in shown

    calls = complete(served, REPORTED["allowed-tools"]).choices[0].message.tool_calls
    assert [each.function.name for each in calls] == ["tide"]
    assert "clock" in prompt_of(served, REPORTED["allowed-tools"])


def test_null_is_empty_and_half_a_surrogate_pair_is_replaced(served):
    assert "High tide \ufffd... (cut)" in prompt_of(served, REPORTED["lone-surrogate"])
    assert "Result of tide: \n" in prompt_of(served, REPORTED["null-content"])
    text = "\udc00\ud83c\U0001f30a\\ud83c \ud83c"
    assert "\ufffd\ufffd🌊\\ud83c \ufffd" in prompt_of(
        served, {"messages": [{"role": "user", "content": text}]}
    )


@pytest.mark.parametrize("field", ["response_format", "structured_outputs"])
def test_json_mode_shows_the_model_no_schema_to_copy(served, field):
    value = {"type": "json_object"} if field == "response_format" else {"json_object": True}
    assert prompt_of(served, FRUIT | {field: value}) == prompt_of(served, FRUIT)
    assert text_of(served, FRUIT | {field: value}).lstrip().startswith("{")


def test_hints_change_nothing(served):
    hints = {"verbosity": "low", "service_tier": "flex", "store": True, "reasoning_effort": "xhigh"}
    hints |= {"prediction": {"type": "content", "content": "Fig"}, "prompt_cache_retention": "24h"}
    digests = {complete(served, FRUIT | each).choices[0].digest for each in ({}, hints)}
    assert len(digests) == 1


def test_a_load_generator_gets_all_its_tokens_and_running_usage(served):
    assert complete(served, REPORTED["benchmark-fields"]).usage.completion_tokens == 12
    short = {"messages": [{"role": "user", "content": "Say hi."}], "max_tokens": 40}
    assert complete(served, short).usage.completion_tokens < 40
    options = {"include_usage": True, "continuous_usage_stats": True}
    _, chunks = post_json(
        served, CHAT, short | {"ignore_eos": True, "stream": True, "stream_options": options}
    )
    usages = [ChatCompletionChunk.model_validate(chunk).usage for chunk in chunks]
    counts = [usage.completion_tokens for usage in usages]
    assert (
        counts == sorted(counts),
        counts[-1],
        len({usage.prompt_tokens for usage in usages}),
    ) == (True, 40, 1)
    assert "." not in text_of(served, short | {"ignore_eos": True, "stop": "."})


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"grammar": 'root ::= "fig"', "cache_prompt": True}, "fig"),
        ({"grammar": '%llguidance {}\nstart: "fig"'}, "fig"),
        ({"grammar": "", "json_schema": {"const": 7}, "max_whitespace_bytes": 0}, "7"),
        ({"structured_outputs": {"json": LIST, "disable_any_whitespace": True}}, "[1,1]"),
        ({"structured_outputs": {"json": LIST, "whitespace_pattern": r"\t{5}\r"}}, "[1,1]"),
        ({"structured_outputs": {"choice": ["fig"], "disable_any_whitespace": True}}, "fig"),
        (
            {
                "structured_outputs": {
                    "structural_tag": '{"format": {"type": "const_string", "value": "a"}}'
                }
            },
            "a",
        ),
    ],
)
def test_each_engines_way_to_give_a_constraint_works(thinker, fields, text):
    assert (
        text_of(thinker, FRUIT | fields | {"max_tokens": 50}).replace("\t" * 5 + "\r", "") == text
    )


def test_a_grammar_that_names_the_end_of_the_thinking_covers_the_whole_reply(thinker):
    grammar = 'root ::= <think> !</think>* </think> "yes"'
    assert text_of(thinker, FRUIT | {"grammar": grammar}) == "<think>Hm</think>yes"
    assert text_of(thinker, FRUIT | {"grammar": 'root ::= "yes" # after </think>'}) == "yes"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            REPORTED["guided-json"],
            "guided_json: this field is retired; use structured_outputs.json",
        ),
        (FRUIT | {"functions": [{"name": "a"}]}, "use tools"),
        (FRUIT | {"function_call": "auto"}, "use tool_choice"),
        (FRUIT | {"grammar": 'root ::= "a"', "json_schema": {}}, "one constraint"),
        (FRUIT | {"continue_final_message": True, "add_generation_prompt": True}, "cannot be true"),
        (FRUIT | {"json_schema": {}, "whitespace_pattern": "("}, "whitespace_pattern: this `(`"),
        (FRUIT | {"skip_special_tokens": False}, "skip_special_tokens"),
        (FRUIT | {"web_search_options": {}}, "web_search_options"),
    ],
)
def test_a_field_that_cannot_be_honoured_is_refused(thinker, body, message):
    status, reply = post_json(thinker, CHAT, body)
    assert (status, message in reply["error"]["message"]) == (400, True), reply


@pytest.mark.parametrize("extra", [{}, {"json_schema": LIST, "stream": True}])
def test_an_overlong_prompt_has_openais_code_and_wording(served, extra):
    status, reply = post_json(served, CHAT, REPORTED["context-error-code"] | extra)
    assert (status, reply["error"]["code"]) == (400, "context_length_exceeded")
    assert reply["error"]["message"].startswith(
        "This model's maximum context length is 2048 tokens"
    )


def test_a_budget_past_the_context_ends_at_the_context(thinker):
    body = {
        "messages": [{"role": "user", "content": "1" * 2000}],
        "max_tokens": 2**40,
        "ignore_eos": True,
    }
    reply = complete(thinker, body)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (2048, "length")
    assert (
        post_json(thinker, "/v1/messages", body)[1]["stop_reason"]
        == "model_context_window_exceeded"
    )


@pytest.mark.parametrize("name", ["continue_final_message", "add_generation_prompt"])
@pytest.mark.parametrize("ending", ["The capital is", "It is \n"])
def test_a_chat_is_tokenized_as_in_transformers(served, smol, name, ending):
    turns = [*FRUIT["messages"], {"role": "assistant", "content": ending}]
    option = {name: name == "continue_final_message"}
    text = transformers.AutoTokenizer.from_pretrained(smol).apply_chat_template(
        turns, tokenize=False, **option
    )
    expected = Tokenizer.from_file(str(smol / "tokenizer.json")).encode(text).ids
    _, reply = post_json(served, "/tokenize", {"messages": turns, **option})
    assert (reply["tokens"], reply["count"], reply["max_model_len"]) == (
        expected,
        len(expected),
        2048,
    )
    assert post_json(served, "/tokenize", {"prompt": text})[1]["tokens"] == expected
    assert post_json(served, "/detokenize", {"tokens": expected})[1]["prompt"] == text


def test_the_python_client_has_the_same_options(thinker):
    custom = {"type": "custom", "custom": {"name": "a"}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [custom]}}
    tools = [{"type": "function", "function": {"name": "b"}}, custom]
    with Client(thinker.address) as client:
        tag = {"format": {"type": "json_schema", "json_schema": LIST}}
        assert client.generate("a", structural_tag=tag, whitespace_pattern="").text == "[1,1]"
        turns = [*FRUIT["messages"], {"role": "assistant", "content": "Let"}]
        assert (
            client.generate(turns, continue_final_message=True, max_tokens=2, ignore_eos=True).text
            == " me see"
        )
        reply = client.generate(
            "a", tools=tools, tool_choice=allowed, max_tokens=40, forced_end=True
        )
    assert json.loads(reply.receipt)["tool_calls"][0]["name"] == "a"
