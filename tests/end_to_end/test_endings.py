"""A real model ends on a sentence under any budget that is taken, and says how it got there."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import jsonschema
import lark
import pytest
from end_to_end.api import PERSON, ComputeClient, chat, compute, raw
from end_to_end.processes import error_of, wait_until

STOP, FORCED_END = compute.FINISH_REASON_STOP, compute.FINISH_REASON_FORCED_END

ORDER = {
    "type": "object",
    "properties": {
        "id": {"type": "string", "format": "uuid"},
        "day": {"type": "string", "format": "date"},
        "code": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
        "count": {"type": "integer", "minimum": 17, "maximum": 90, "multipleOf": 7},
        "note": {"type": "string", "minLength": 12},
    },
    "required": ["day", "code", "count", "note"],
}
TREE = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "parts": {"type": "array", "items": {"$ref": "#"}}},
    "required": ["name", "parts"],
    "additionalProperties": False,
}
TAGS = {
    "type": "array",
    "items": {"oneOf": [{"type": "string", "minLength": 2}, {"enum": [1, 2]}]},
    "minItems": 3,
    "uniqueItems": True,
}
EXAMPLE = json.loads((Path(__file__).parents[2] / "examples/extract/schema.json").read_text())
SUMS = 'start: term ("+" term)+ ";"\nterm: /[0-9]+/ | "(" term ("*" term)+ ")"'


def under_schema(schema):
    formats = jsonschema.FormatChecker()
    return {"json_schema": json.dumps(schema)}, lambda text: jsonschema.validate(
        json.loads(text), schema, format_checker=formats
    )


def under_regex(pattern):
    def judge(text):
        assert re.fullmatch(pattern, text)

    return {"regex": pattern}, judge


CASES = {
    "person": under_schema(PERSON),
    "order": under_schema(ORDER),
    "tree": under_schema(TREE),
    "tags": under_schema(TAGS),
    "example": under_schema(EXAMPLE),
    "sums": ({"lark": SUMS}, lark.Lark(SUMS, parser="lalr").parse),
    "split characters": under_regex("[😀-😏]{2,40}!"),
}


def forced(text, **fields):
    return raw(text, **{"forced_end": True} | fields)


def smallest_budget(client, constraint):
    error = error_of(lambda: client.generate(forced("a", constraint=constraint, max_tokens=1)))
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    return int(re.search(r"budget is 1 .* takes (\d+) tokens", error.details())[1])


@pytest.mark.parametrize("name", CASES)
def test_every_budget_that_is_taken_gives_a_valid_text(client, name):
    constraint, judge = CASES[name]
    smallest = smallest_budget(client, constraint)
    short = forced("a", constraint=constraint, max_tokens=smallest - 1)
    assert f"takes {smallest} tokens" in error_of(lambda: client.generate(short)).details()

    requests = [
        forced(
            "Data:", constraint=constraint, max_tokens=smallest + spare, temperature=1, seed=spare
        )
        for spare in [0, 1, 5, 30]
    ]
    with ThreadPoolExecutor(len(requests)) as pool:
        replies = list(pool.map(client.generate, requests))
    for request, reply in zip(requests, replies, strict=True):
        judge(reply.output.text)
        assert len(reply.output.token_ids) <= request.max_tokens
        if len(reply.output.token_ids) < request.max_tokens:
            assert reply.output.token_ids[-1] in client.info().end_token_ids
        is_forced = reply.summary.usage.forced_token_count > 0
        assert reply.summary.finish_reason == (FORCED_END if is_forced else STOP)


def story(**fields):
    constraint = {"regex": r'"[A-Za-z ,.]{20,}" THE END'}
    return forced('A long story: "', constraint=constraint, **fields)


def test_a_forced_ending_follows_the_models_own_tokens_and_streams_alike(client):
    whole = client.generate(story(max_tokens=20, logprobs=2))
    cut = client.generate(story(max_tokens=20, logprobs=2, forced_end=False))
    assert whole.summary.finish_reason == FORCED_END
    assert cut.summary.finish_reason == compute.FINISH_REASON_LENGTH
    own = len(whole.output.token_ids) - whole.summary.usage.forced_token_count
    assert 10 < own < 20
    assert whole.output.token_ids[:own] == cut.output.token_ids[:own]
    assert whole.output.token_ids[own] != cut.output.token_ids[own]
    assert whole.output.logprobs[:own] == cut.output.logprobs[:own]
    for token, step in zip(whole.output.token_ids[own:], whole.output.logprobs[own:], strict=True):
        assert [(best.token_id, best.logprob) for best in step.top] == [(token, 0)]

    parts = list(client.stream(story(max_tokens=20, logprobs=2)))
    assert "".join(part.output.text for part in parts) == whole.output.text
    assert [t for part in parts for t in part.output.token_ids] == whole.output.token_ids
    assert parts[-1].summary.digest == whole.summary.digest


def test_a_budget_that_the_model_just_meets_is_a_natural_end(client):
    constraint = {"choice": {"texts": ["Yes", "No"]}}
    loose = client.generate(chat("Is the sea salty?", constraint=constraint))
    tight = client.generate(
        chat("Is the sea salty?", constraint=constraint, max_tokens=2, forced_end=True)
    )
    assert (tight.summary.finish_reason, tight.summary.digest) == (STOP, loose.summary.digest)


def test_without_max_tokens_the_ending_fits_the_context(client):
    request = forced(" word" * 500, constraint={"regex": "[ a-z]+, and so on"})
    reply = client.generate(request)
    assert re.fullmatch(request.constraint.regex, reply.output.text)
    assert (reply.summary.finish_reason, reply.summary.max_tokens) == (FORCED_END, 12)


def test_a_stop_string_acts_within_a_forced_ending(client):
    constraint = {"regex": "one(, two(, [a-z]+)*!)?"}
    request = forced("one, two, three\n" * 3, constraint=constraint, max_tokens=5)
    plain = client.generate(request)
    assert (plain.output.text, plain.summary.finish_reason) == ("one, two!", FORCED_END)
    request.stop.append(", two!")
    stopped = client.generate(request)
    assert (stopped.output.text, stopped.summary.finish_reason) == ("one", FORCED_END)


def test_preemption_changes_no_forced_ending_and_the_metrics_count_them(
    client, grammar_server, start_compute
):
    requests = [story(max_tokens=budget, temperature=0.5, seed=budget) for budget in [28, 31, 34]]
    limits = ["--kv-tokens", 96, "--prefill-chunk", 3]
    with start_compute(grammar_server.address, *limits) as server, ThreadPoolExecutor(6) as pool:
        crowded = pool.map(ComputeClient(server.channel).generate, requests)
        calm = list(pool.map(client.generate, requests))
        assert [r.summary.digest for r in crowded] == [r.summary.digest for r in calm]
        metrics = server.metrics()
    assert metrics["num_preemptions_total"] > 0
    assert metrics['request_success_total{finished_reason="forced_end"}'] == 3
    assert metrics["forced_tokens_total"] == sum(r.summary.usage.forced_token_count for r in calm)
    wait_until(lambda: grammar_server.metrics()["grammar_open_sessions"] == 0)
