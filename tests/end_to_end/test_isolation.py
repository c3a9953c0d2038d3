"""A request's reply depends neither on its neighbours nor on the grammar service's caches."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from end_to_end.api import ComputeClient, chat, raw
from end_to_end.sessions import Stream, operation

CLOSING_BRACE = 95  # In the tiny model's vocabulary.
FLAGS = {"type": "object", "properties": {f"p{i}": {"type": "boolean"} for i in range(5000)}}
TAGS = {"type": "array", "uniqueItems": True, "minItems": 10, "maxItems": 10}
TAGS["items"] = {"type": "string", "maxLength": 6}


def as_constraint(schema):
    return {"json_schema": json.dumps(schema), "max_whitespace_bytes": 0}


@pytest.mark.parametrize("forced_end", [False, True])
def test_one_request_gets_one_answer_under_thousands_of_optional_keys(
    start_grammar, start_tiny, forced_end
):
    fields = {"constraint": as_constraint(FLAGS), "max_tokens": 300, "forced_end": forced_end}
    request = raw("a", logit_bias={CLOSING_BRACE: -100}, **fields)
    replies = []
    for flags in [[], ["--max-cache-bytes", 0, "--max-lexer-bytes", 48 << 20]]:
        with start_grammar(*flags) as grammar, start_tiny(grammar.address) as server:
            replies += [ComputeClient(server.channel).generate(request) for _ in range(2)]
    assert len({tuple(reply.output.token_ids) for reply in replies}) == 1
    assert len(replies[0].output.token_ids) > 250


def test_a_thousand_sessions_keep_their_own_items(start_grammar):
    """Together their items take many times the limit of one text."""
    limits = ["--max-lexer-bytes", 2 << 20, "--max-open-lexer-bytes", 32 << 20]
    with start_grammar(*limits) as server, Stream(server) as stream:
        sessions = range(1, 1001)
        stream.send(*(stream.opening(i, **as_constraint(TAGS)) for i in sessions))
        assert all(result.HasField("opened") for result in stream.receive(len(sessions)))
        positions = dict.fromkeys(sessions, 0)
        for item in range(10):
            advances = []
            for i in sessions:
                tokens = f'{",["[item == 0]}"{i:04}{item}"'.encode() + b"]" * (item == 9)
                advance = {"position": positions[i], "token_ids": tokens}
                advances.append(operation(i, advance=advance, want={"mask": True, "ending": True}))
                positions[i] += len(tokens)
            stream.send(*advances)
            for result in stream.receive(len(sessions)):
                assert result.HasField("state"), result
                assert not result.state.is_ending_unknown
                assert result.state.is_sentence == (item == 9)


def test_a_quick_session_is_answered_while_every_thread_has_long_work(start_grammar):
    sums = {"lark": 'start: start start | start "+" | "1"'}
    with start_grammar("--mask-threads", 1) as server, Stream(server) as stream:
        for i in range(2, 6):
            assert stream.open(i, **sums).HasField("opened")
        assert stream.open(1, regex="Yes|No").HasField("opened")
        long_text = {"position": 0, "token_ids": b"1+" * 150}
        stream.send(
            *(operation(i, advance=long_text) for i in range(2, 6)),
            operation(1, advance={"position": 0, "token_ids": b"Yes"}),
        )
        results = stream.receive(5)
    assert results[0].session_id == 1
    assert all(result.state.is_sentence for result in results)


def test_an_abridged_ending_is_the_whole_one_less_what_it_repeats(grammar_server):
    schema = {"type": "array", "minItems": 200, "items": {"type": "integer"}}
    whole_want = {"ending": True, "ending_start": True}
    with Stream(grammar_server) as stream:
        for i in (1, 2):
            stream.open(i, **as_constraint(schema))
        ending = []
        for position, token in enumerate(b"[12,-3,456,"):
            advance = {"position": position, "token_ids": [token]}
            whole = stream.run(1, advance=advance, want=whole_want).state
            short = stream.run(
                2, advance=advance, want={"ending": True, "abridge_ending": True}
            ).state
            assert position == 0 or len(short.ending_token_ids) <= 2
            ending = [
                *short.ending_token_ids,
                *ending[len(ending) - short.repeated_ending_token_count :],
            ]
            assert ending == list(whole.ending_token_ids)
            assert whole.ending_start == bytes(ending[:192])


@pytest.mark.parametrize(
    "pattern", [".{0,50}fox.{0,50}", r".{1,200}\. .{1,200}", r"(.{1,80}\n?){1,40}"]
)
def test_a_model_writes_under_counted_repeats(client, pattern):
    request = chat(
        "Tell me about a fox.", constraint={"regex": pattern}, max_tokens=24, forced_end=True
    )
    assert re.fullmatch(pattern, client.generate(request).output.text)


def test_requests_in_a_burst_get_what_they_get_alone(start_grammar, start_tiny):
    pairs = {"type": "array", "minItems": 2, "maxItems": 2, "items": {"enum": [1, 2]}}
    schemas = [TAGS, {"type": "array", "uniqueItems": True, "minItems": 4, "items": pairs}]
    requests = [
        raw(
            "a",
            constraint=as_constraint(schemas[seed % 2]),
            max_tokens=70,
            forced_end=True,
            seed=seed,
            temperature=1,
        )
        for seed in range(48)
    ]
    with (
        start_grammar("--max-open-lexer-bytes", 1 << 20) as grammar,
        start_tiny(grammar.address) as server,
        ThreadPoolExecutor(len(requests)) as pool,
    ):
        client = ComputeClient(server.channel)
        together = [reply.output.text for reply in pool.map(client.generate, requests)]
        assert together == [client.generate(request).output.text for request in requests]
    for seed, text in enumerate(together):
        jsonschema.validate(json.loads(text), schemas[seed % 2])
