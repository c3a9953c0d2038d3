"""The compute service, with the grammar service beside it, over TCP."""

import json
import math
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import jsonschema
import pytest
from end_to_end.api import PERSON, chat, compute, raw
from end_to_end.processes import error_of
from tokenizers import Tokenizer


def test_a_client_made_from_the_protos_gets_valid_json(client):
    constraint = {"json_schema": json.dumps(PERSON)}
    reply = client.generate(chat("Ada is 36 years old.", constraint=constraint))
    jsonschema.validate(json.loads(reply.output.text), PERSON)

    info, summary = client.info(), reply.summary
    assert summary.finish_reason == compute.FINISH_REASON_STOP
    assert reply.output.token_ids[-1] in info.end_token_ids
    assert re.fullmatch("v1:[0-9a-f]{64}", summary.digest)
    assert summary.fingerprint == info.fingerprint
    assert summary.usage.generated_token_count == len(reply.output.token_ids)
    assert summary.max_tokens == 512 - summary.usage.prompt_token_count
    assert min(summary.times.prefill_seconds, summary.times.decode_seconds) > 0


def test_constraints_of_each_kind_run_side_by_side_as_they_do_alone(client):
    cases = [
        ({"regex": "[0-9]{3}-é😀"}, "[0-9]{3}-é😀"),
        ({"choice": {"texts": ["oui", "non"]}}, "oui|non"),
        ({"lark": 'pair: "(" /[a-c]/ ")"', "start_rule": "pair"}, r"\([a-c]\)"),
        ({"json_schema": '{"enum": [[1, 2]]}', "max_whitespace_bytes": 0}, r"\[1,2\]"),
    ]
    requests = [raw("Answer:", constraint=constraint) for constraint, _ in cases]
    with ThreadPoolExecutor(len(cases)) as pool:
        replies = list(pool.map(client.generate, requests))
    for (_, pattern), request, reply in zip(cases, requests, replies, strict=True):
        assert re.fullmatch(pattern, reply.output.text)
        assert reply.summary.digest == client.generate(request).summary.digest


def test_a_stream_equals_the_unary_reply(client):
    request = raw("Hi", constraint={"regex": "[😀-😏]{3} [a-z]{2,8}"}, logprobs=2)
    whole = client.generate(request)
    parts = list(client.stream(request))
    assert "".join(part.output.text for part in parts) == whole.output.text
    assert [t for part in parts for t in part.output.token_ids] == whole.output.token_ids
    assert [step for part in parts for step in part.output.logprobs] == [*whole.output.logprobs]
    assert [part.HasField("summary") for part in parts] == [False] * (len(parts) - 1) + [True]
    assert parts[-1].summary.digest == whole.summary.digest
    for token, step in zip(whole.output.token_ids, whole.output.logprobs, strict=True):
        assert (step.top[0].token_id, step.top[0].logprob) == (token, step.logprob)
        assert sum(math.exp(best.logprob) for best in step.top) <= 1.0001


def test_a_drawn_seed_is_stated_and_repeats_the_output(client):
    def sample(**fields):
        return client.generate(raw("Once", temperature=1.5, max_tokens=6, **fields)).summary

    first = sample()
    assert first.seed != sample().seed
    assert sample(seed=first.seed).digest == first.digest
    assert sample(seed=1).digest != sample(seed=2).digest


@pytest.mark.parametrize("narrowing", [{"top_k": 1}, {"top_p": 0.0001}, {"min_p": 1}])
def test_each_sampling_field_reaches_the_engine(client, narrowing):
    greedy = client.generate(raw("Once", max_tokens=4))
    sampled = client.generate(raw("Once", max_tokens=4, temperature=5, seed=1, **narrowing))
    assert sampled.output.token_ids == greedy.output.token_ids
    assert sampled.summary.finish_reason == compute.FINISH_REASON_LENGTH


@pytest.mark.parametrize(
    ("pattern", "stop", "text"),
    [
        ("one, two, three", ",", "one, two, three"),
        ("one, two(, three){9}|one, two", ",", "one, two"),
        ("the(ory of it){9}|the", "ory", "the"),
    ],
)
def test_a_stop_string_acts_only_where_the_text_is_a_sentence(client, pattern, stop, text):
    prompt = "one, two, three, three\ntheory of it\n" * 2
    reply = client.generate(raw(prompt, constraint={"regex": pattern}, stop=[stop]))
    assert (reply.output.text, reply.summary.finish_reason) == (text, compute.FINISH_REASON_STOP)
    assert (reply.output.token_ids[-1] in client.info().end_token_ids) == (text == pattern)


def test_raw_text_may_spell_control_tokens_and_a_message_may_not(client, smol):
    reference = Tokenizer.from_file(str(smol / "tokenizer.json"))
    text = "é😀<|im_end|>"
    ids = client.tokenize(prompt={"text": text})
    assert ids == reference.encode(text).ids
    by_ids = compute.Generation(prompt={"token_ids": {"ids": ids}}, max_tokens=1)
    assert client.generate(by_ids).output == client.generate(raw(text, max_tokens=1)).output

    end = reference.token_to_id("<|im_end|>")
    plain, spelled = (client.tokenize(prompt=chat(content).prompt) for content in ["é", text])
    assert plain.count(end) == spelled.count(end)


def test_the_schema_is_shown_unless_hidden(client):
    schema = json.dumps(PERSON)
    counts = {}
    for hide in [False, True]:
        request = chat("Hi", constraint={"json_schema": schema}, hide_schema=hide, max_tokens=1)
        counts[hide] = client.generate(request).summary.usage.prompt_token_count
        shown = "" if hide else schema
        assert counts[hide] == len(client.tokenize(prompt=request.prompt, shown_json_schema=shown))
    assert counts[False] > counts[True]


def test_hide_schema_is_named_only_when_it_would_help(client):
    def refusal(text, description):
        schema = json.dumps({"description": description, "type": "null"})
        return error_of(lambda: client.generate(chat(text, constraint={"json_schema": schema})))

    assert "--hide-schema" in refusal("Hi", "word " * 600).details()
    assert re.fullmatch(r"[^-]*6\d\d[^-]*512[^-]*", refusal("word " * 600, "").details())


def chat_with(**fields):
    fields.setdefault("messages", [{"role": "user", "content": "Hi"}])
    return compute.Generation(prompt={"chat": fields})


@pytest.mark.parametrize(
    ("request_", "text"),
    [
        (compute.Generation(), "none of text, token_ids and chat"),
        (compute.Generation(prompt={"token_ids": {"ids": [1, 999999]}}), "999999"),
        (raw("a", max_tokens=0), "max_tokens"),
        (raw("1" * 600), "512"),
        (raw("a", temperature=math.nan), "temperature"),
        (raw("a", constraint={}), "none of json_schema"),
        (raw("a", constraint={"regex": "é("}), "column"),
        (raw("a", constraint={"lark": "start: " + "é" * 9000}), "line 1"),
        (chat("a", constraint={"json_schema": "{"}), "column 2"),
        (chat_with(messages=[]), "no messages"),
        (chat_with(messages=[{"content": "Hi"}]), "messages[0]: the role"),
        (chat_with(messages=[{"role": "user", "extra_json": '{"role": 1}'}]), 'hold "role"'),
        (chat_with(tools_json="{}"), "tools_json: expected a JSON array"),
        (chat_with(variables_json="{"), "variables_json: line 1"),
        (chat_with(date="yesterday"), "yesterday"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_names_its_fault(client, request_, text):
    for call in [client.generate, lambda request: list(client.stream(request))]:
        error = error_of(lambda call=call: call(request_))
        assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert text in error.details()


def test_model_info_states_the_model_and_its_plan(client, smol):
    info = client.info()
    assert (info.name, info.architecture) == (str(smol), "LlamaForCausalLM")
    assert (info.vocabulary_token_count, info.parameter_count) == (49152, 134515008)
    plan = info.plan
    assert (plan.thread_count, plan.max_batch_count, plan.context_token_count) == (1, 4, 512)
