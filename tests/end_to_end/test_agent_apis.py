"""OpenAI's Responses and Anthropic's Messages, through their SDKs and against their types."""

import json
import re
from typing import Literal

import anthropic
import openai
import pydantic
import pytest
from end_to_end.api import ComputeClient, compute
from end_to_end.processes import anthropic_client, openai_client, post_json
from openai.types.responses import Response, ResponseStreamEvent

RESPONSE_EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
MESSAGE_EVENT = pydantic.TypeAdapter(anthropic.types.RawMessageStreamEvent)
QUESTION = [{"role": "user", "content": "Rain in Oslo?"}]
PLACE = {"type": "object", "properties": {"city": {"const": 'a "é"'}}, "required": ["city"]}
ARGUMENTS = {"city": 'a "é"'}
FUNCTION = {"type": "function", "name": "rain", "description": "Rain?", "parameters": PLACE}
TOOL = {"name": "rain", "description": "Rain?", "input_schema": PLACE}
PATCH = '*** "é"\\\n\tEnd'
CUSTOM = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": f"start: {json.dumps(PATCH)}"},
}


class Capital(pydantic.BaseModel):
    city: Literal["Lima", "Oslo", "Paris"]


def respond(server, **body):
    """The whole response, and the events of the same request's stream. All pass the SDK's types."""
    body = {"input": QUESTION, "parallel_tool_calls": False} | body
    status, whole = post_json(server, "/v1/responses", body)
    assert status == 200, whole
    _, events = post_json(server, "/v1/responses", body | {"stream": True})
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[-1]["response"]["digest"] == whole["digest"]
    return Response.model_validate(whole), [RESPONSE_EVENT.validate_python(each) for each in events]


def send(server, **body):
    body = {"messages": QUESTION, "max_tokens": 200} | body
    status, whole = post_json(server, "/v1/messages", body)
    assert status == 200, whole
    _, events = post_json(server, "/v1/messages", body | {"stream": True})
    assert (events[-2]["digest"], events[-2]["usage"]["output_tokens"]) == (
        whole["digest"],
        whole["usage"]["output_tokens"],
    )
    return anthropic.types.Message.model_validate(whole), [
        MESSAGE_EVENT.validate_python(each) for each in events
    ]


def kinds(events):
    """The events' types, with a run of equal ones as one."""
    types = [event.type.removeprefix("response.") for event in events]
    return " ".join(kind for i, kind in enumerate(types) if i == 0 or types[i - 1] != kind)


def test_responses_parses_and_streams_with_a_real_model(served):
    responses = openai_client(served).responses
    fields = {"model": "org/smol", "instructions": "Be brief.", "input": "The capital of France?"}
    parsed = responses.parse(**fields, text_format=Capital)
    assert (parsed.output_parsed.city, parsed.status) == ("Paris", "completed")
    with responses.stream(**fields, text_format=Capital) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        final = stream.get_final_response()
    assert ("".join(deltas), final.digest) == (parsed.output_text, parsed.digest)
    assert final.usage.total_tokens == parsed.usage.input_tokens + parsed.usage.output_tokens


def test_a_response_has_an_item_for_reasoning_text_and_each_call(thinker):
    whole, events = respond(thinker, tools=[FUNCTION], include=["message.output_text.logprobs"])
    reasoning, message, call = whole.output
    assert (reasoning.content[0].text, whole.output_text) == ("Hm", "Let me see")
    assert (call.name, json.loads(call.arguments), call.status) == ("rain", ARGUMENTS, "completed")
    assert "".join(step.token for step in message.content[0].logprobs).startswith("Let me see")
    assert whole.usage.output_tokens_details.reasoning_tokens == 4
    part = (
        "output_item.added content_part.added {0}.delta {0}.done content_part.done output_item.done"
    )
    assert kinds(events) == (
        f"created in_progress {part.format('reasoning_text')} {part.format('output_text')} "
        "output_item.added function_call_arguments.delta function_call_arguments.done "
        "output_item.done completed"
    )
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert done == events[-1].response.output


def test_a_custom_tool_gets_its_bare_input(thinker):
    whole, events = respond(
        thinker, tools=[FUNCTION, CUSTOM], tool_choice={"type": "custom", "name": "patch"}
    )
    assert (whole.output[-1].type, whole.output[-1].input) == ("custom_tool_call", PATCH)
    assert "".join(each.delta for each in events if "call_input.delta" in each.type) == PATCH
    regex = CUSTOM | {"format": {"type": "grammar", "syntax": "regex", "definition": r'^"\d/\n$'}}
    space = {"type": "namespace", "name": "files", "description": "Files", "tools": [regex]}
    call = respond(thinker, tools=[space], tool_choice="required")[0].output[-1]
    assert (call.namespace, call.name, bool(re.fullmatch(r'"\d/\n', call.input))) == (
        "files",
        "patch",
        True,
    )


@pytest.mark.parametrize("forced_end", [False, True])
def test_a_call_that_the_budget_cut_short_is_never_done(thinker, forced_end):
    long = CUSTOM | {"format": {"type": "grammar", "syntax": "regex", "definition": "[a-z]+"}}
    fields = {
        "tools": [long],
        "tool_choice": "required",
        "ignore_eos": True,
        "forced_end": forced_end,
    }
    bias = {"logit_bias": {"81": 100}, "reasoning": {"effort": "none"}}  # The token "a".
    whole, events = respond(thinker, max_output_tokens=40, **fields, **bias)
    assert (whole.status, whole.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert kinds(events).endswith("custom_tool_call_input.delta incomplete")
    assert not [item for item in whole.output + events[-1].response.output if "call" in item.type]


def test_a_message_has_a_block_for_thinking_text_and_each_call(thinker):
    fields = {"tools": [TOOL], "tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
    whole, events = send(thinker, thinking={"type": "enabled", "budget_tokens": 100}, **fields)
    thinking, text, call = whole.content
    assert (thinking.thinking, text.text, call.input, whole.stop_reason) == (
        "Hm",
        "Let me see",
        ARGUMENTS,
        "tool_use",
    )
    block = "content_block_start content_block_delta content_block_stop "
    assert kinds(events) == f"message_start {block * 3}message_delta message_stop"
    messages = anthropic_client(thinker).messages
    fields |= {"model": "m", "messages": QUESTION, "thinking": {"type": "adaptive"}}
    with messages.stream(max_tokens=200, **fields) as stream:
        final = stream.get_final_message()
    assert (final.content[0].thinking, final.content[2].input) == ("Hm", ARGUMENTS)
    counted = messages.count_tokens(**fields).input_tokens
    assert counted == final.usage.input_tokens == events[0].message.usage.input_tokens
    usage = send(thinker, cache_control={"type": "ephemeral"}, **fields)[0].usage
    assert usage.input_tokens < usage.input_tokens + usage.cache_read_input_tokens == counted


@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        ({}, "Let me see<tool_call>", "end_turn"),
        ({"stop_sequences": ["x", " see"]}, "Let me", "stop_sequence"),
        ({"max_tokens": 5}, "Let", "max_tokens"),
        (
            {"messages": [*QUESTION, {"role": "assistant", "content": "Let me"}]},
            " see<tool_call>",
            "end_turn",
        ),
    ],
)
def test_a_message_says_why_it_stopped(thinker, fields, text, reason):
    whole, _ = send(thinker, **fields)
    assert (whole.content[-1].text, whole.stop_reason) == (text, reason)
    assert whole.stop_sequence == (" see" if reason == "stop_sequence" else None)


def test_messages_parses_with_a_real_model(served):
    messages = anthropic_client(served).messages
    question = [{"role": "user", "content": "The capital of France?"}]
    parsed = messages.parse(
        model="org/smol", max_tokens=32000, messages=question, output_format=Capital
    )
    assert (parsed.parsed_output.city, parsed.stop_reason) == ("Paris", "end_turn")


def test_a_tool_round_trip_has_one_digest_and_one_receipt_in_every_api(thinker, lockstep):
    sdk, messages = openai_client(thinker), anthropic_client(thinker).messages
    own = {"model": "m", "extra_body": {"receipt": True, "date": "2030-01-02"}}
    first = sdk.responses.create(input=QUESTION, tools=[FUNCTION], parallel_tool_calls=False, **own)
    call = first.output[-1]
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Drizzle"}
    response = sdk.responses.create(
        instructions="Be brief.",
        input=[*QUESTION, *first.output, result],
        tools=[FUNCTION],
        tool_choice="none",
        max_output_tokens=50,
        **own,
    )

    blocks = [
        {"type": "thinking", "thinking": "Hm", "signature": "any"},
        {"type": "text", "text": "Let me see"},
        {"type": "tool_use", "id": call.call_id, "name": "rain", "input": ARGUMENTS},
    ]
    result = {
        "type": "tool_result",
        "tool_use_id": call.call_id,
        "content": [{"type": "text", "text": "Drizzle"}],
    }
    turns = [
        *QUESTION,
        {"role": "assistant", "content": blocks},
        {"role": "user", "content": [result]},
    ]
    message = messages.create(
        system="Be brief.",
        messages=turns,
        tools=[TOOL],
        tool_choice={"type": "none"},
        max_tokens=50,
        **own,
    )

    tools = [{"type": "function", "function": {k: v for k, v in FUNCTION.items() if k != "type"}}]
    calls = [
        {
            "id": call.call_id,
            "type": "function",
            "function": {"name": "rain", "arguments": call.arguments},
        }
    ]
    turns = [
        {"role": "system", "content": "Be brief."},
        *QUESTION,
        {"role": "assistant", "content": "Let me see", "reasoning": "Hm", "tool_calls": calls},
        {"role": "tool", "tool_call_id": call.call_id, "content": "Drizzle"},
    ]
    choice = sdk.chat.completions.create(
        messages=turns, tools=tools, tool_choice="none", max_tokens=50, **own
    ).choices[0]

    typed = [
        {"role": turn.pop("role"), "content": turn.pop("content"), "extra_json": json.dumps(turn)}
        for turn in map(dict, turns)
    ]
    chat = {"messages": typed, "tools_json": json.dumps(tools), "tool_choice": "TOOL_CHOICE_NONE"}
    generation = compute.Generation(prompt={"chat": chat}, max_tokens=50, receipt=True)
    summary = ComputeClient(thinker.channel).generate(generation).summary

    replies = [response, message, choice, summary]
    assert len({reply.digest for reply in replies}) == 1
    assert len({str(json.loads(reply.receipt)["prompt_token_ids"]) for reply in replies}) == 1
    folder = thinker.process.args[thinker.process.args.index("--model") + 1]
    custom = sdk.responses.create(
        input="Go",
        tools=[CUSTOM],
        tool_choice={"type": "allowed_tools", "mode": "required", "tools": [CUSTOM]},
        parallel_tool_calls=False,
        max_output_tokens=9999,
        **own,
    )
    receipts = "\n".join(reply.receipt for reply in [*replies, custom])
    verified = lockstep("verify", "--model", folder, "-", stdin=receipts)
    assert (verified.returncode, verified.stdout.count("digest v1:")) == (0, 5), verified.stdout


def test_blocks_of_text_do_not_run_together(thinker):
    blocks = [{"type": "text", "text": text} for text in ("You are Bob.", "Be brief", " today.")]
    joined = "You are Bob.\nBe brief today."
    digests = {send(thinker, system=each)[0].digest for each in (blocks, joined)}
    digests.add(
        respond(thinker, input=[{"role": "system", "content": blocks}, *QUESTION])[0].digest
    )
    assert len(digests) == 1


def user_parts(*parts):
    return [{"role": "user", "content": list(parts)}]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id: .*send the whole conversation"),
        (
            {"input": [{"type": "item_reference", "id": "a"}]},
            r"input\[0\]: item_reference: .*store",
        ),
        ({"tools": [{"type": "web_search"}]}, r'tools\[0\]: .*"web_search"; turn that tool off'),
        ({"background": True}, "background: "),
        ({"input": user_parts({"type": "input_image"})}, "input_image"),
        ({"input": [{"type": "compaction"}]}, "compaction"),
        ({"input": [7]}, r"input\[0\]: expected"),
        ({"input": []}, "input: it has no message"),
        ({"text": {"format": {"type": "json_schema"}}}, "schema: expected a JSON Schema"),
        ({"reasoning": {"effort": "some"}}, "reasoning.effort: expected none"),
        (
            {"tools": [CUSTOM | {"format": CUSTOM["format"] | {"definition": "\nstart: x"}}]},
            'the grammar of "patch": .*line 2',
        ),
        (
            {"tools": [FUNCTION], "tool_choice": {"type": "function", "name": "x"}},
            'no tool is called "x"',
        ),
        ({"moderation": {"model": "a"}}, "moderation: this option is not supported"),
        ({"n": 2}, "n: this API gives one output"),
        ({"input": "1" * 3000}, "maximum context length is 2048"),
    ],
)
def test_responses_refuses_by_name(thinker, fields, message):
    with pytest.raises(openai.BadRequestError, match=message):
        openai_client(thinker).responses.create(
            model="m", input="Hi", stream=True, extra_body=fields
        )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"max_tokens": None}, "max_tokens: this field is required"),
        ({"messages": [{"role": "tool", "content": "a"}]}, r"messages\[0\]: role"),
        ({"messages": user_parts({"type": "image"})}, r"content\[0\]: .*image"),
        ({"tools": [{"type": "web_search_20250305", "name": "a"}]}, "web_search_20250305"),
        ({"tools": [{"name": "a"}]}, "input_schema"),
        ({"tool_choice": "auto"}, "tool_choice: expected"),
        ({"thinking": {"type": "deep"}}, "thinking: expected"),
        ({"context_management": {"edits": [{"type": "compact"}]}}, "context_management"),
        ({"mcp_servers": [{}]}, "mcp_servers"),
        ({"system": "1" * 3000}, r"prompt is too long: 30\d\d tokens > 2047 maximum"),
    ],
)
def test_messages_refuses_by_name(thinker, fields, message):
    with pytest.raises(anthropic.BadRequestError, match=message) as caught:
        anthropic_client(thinker).messages.create(
            model="m", max_tokens=9, messages=QUESTION, extra_body=fields
        )
    assert (
        anthropic.types.ErrorResponse.model_validate(caught.value.body).error.type
        == "invalid_request_error"
    )
