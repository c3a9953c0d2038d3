"""Samples, end tokens, the least length, and drafts with a real model and real grammars."""

import json

import grpc
import pytest
from end_to_end.api import PERSON, ComputeClient, chat, compute, raw
from end_to_end.processes import error_of

END = 2  # SmolLM2's end token.


def test_samples_share_a_prompt_and_each_can_be_made_alone(client):
    def request(**fields):
        text = "Write a few words about a river, a mountain or the sea, as you like best."
        return chat(text, temperature=1, seed=3, max_tokens=6, cache_salt="samples", **fields)

    reply = client.generate(request(n=3))
    summaries = [each.summary for each in [reply, *reply.further_samples]]
    assert len({summary.digest for summary in summaries}) == 3
    assert [summary.usage.cached_token_count for summary in summaries] == [0, 32, 32]
    assert client.generate(request(sample_index=2)).summary.digest == summaries[2].digest
    parts = list(client.stream(request(n=3)))
    for index, sample in enumerate([reply, *reply.further_samples]):
        own = [part for part in parts if part.sample_index == index]
        assert "".join(part.output.text for part in own) == sample.output.text
        assert own[-1].summary.digest == sample.summary.digest


def test_min_tokens_holds_off_the_end_but_the_grammar_wins(client):
    def tokens(**fields):
        reply = client.generate(raw("Answer:", logit_bias={END: 100}, max_tokens=9, **fields))
        assert reply.summary.finish_reason == compute.FINISH_REASON_STOP
        return list(reply.output.token_ids)

    assert tokens() == [END]
    assert len(tokens(min_tokens=4)) == 5
    assert len(tokens(min_tokens=4, constraint={"regex": "[0-9]+"})) == 5
    assert len(tokens(min_tokens=8, constraint={"regex": "[0-9]"})) == 2


def test_a_stop_token_ends_only_a_sentence(client):
    [seven] = client.tokenize(prompt={"text": "7"})
    fields = {"stop_token_ids": [seven], "logit_bias": {seven: 100}, "max_tokens": 20}
    for constraint, text in [(None, ""), ({"regex": '"[0-9]{3}"x*'}, '"777"')]:
        reply = client.generate(raw("Code: ", constraint=constraint, **fields))
        assert (reply.output.text, reply.output.token_ids[-1]) == (text, seven)
        assert reply.summary.finish_reason == compute.FINISH_REASON_STOP


@pytest.mark.parametrize("favourite", [" ", "\n", "0"])
def test_a_model_that_prefers_spaces_or_zeros_still_ends_by_itself(client, favourite):
    [token] = client.tokenize(prompt={"text": favourite})
    [one] = client.tokenize(prompt={"text": "1"})
    schema = {
        "type": "array",
        "items": {"type": "integer", "minimum": 1},
        "minItems": 1,
        "maxItems": 1,
    }
    bias = {token: 100, one: 50}
    request = raw("List:", constraint={"json_schema": json.dumps(schema)}, logit_bias=bias)
    reply = client.generate(request)
    assert reply.summary.finish_reason == compute.FINISH_REASON_STOP
    assert len(json.loads(reply.output.text)) == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"n": 0}, "n is 0"),
        ({"n": 9}, "n is 9, but must be from 1 to 8"),
        ({"min_tokens": 5, "max_tokens": 4}, "min_tokens is 5"),
        ({"stop_token_ids": [49152]}, "stop_token_ids has the token 49152"),
        ({"logit_bias": {5: float("nan")}}, "logit_bias of token 5 is nan"),
        ({"presence_penalty": 3}, "presence_penalty is 3"),
        ({"repetition_penalty": 0}, "repetition_penalty is 0"),
        ({"prompt_logprobs": 65}, "prompt_logprobs is 65"),
        ({"choice_probabilities": True}, "choice_probabilities needs a choice"),
        ({"cache_salt": "s" * 257}, "cache_salt has 257 bytes"),
    ],
)
def test_a_bad_field_is_named_with_its_value(client, fields, message):
    error = error_of(lambda: client.generate(raw("a", **fields)))
    assert (error.code(), message in error.details()) == (grpc.StatusCode.INVALID_ARGUMENT, True)


def test_drafts_save_passes_and_change_nothing(grammar_server, start_compute):
    text = "Grace Hopper is 72 years old."
    person = {"json_schema": json.dumps(PERSON)}
    requests = [
        chat(text, constraint=person),
        chat(text, constraint=person, temperature=0.8, seed=1, logprobs=2),
        chat(text, constraint=person, max_tokens=14),
        chat(
            text, constraint={"regex": "The person is called [A-Z][a-z]+ and is [0-9]+ years old"}
        ),
        chat(text, constraint={"regex": "(one, two, three\\. )+"}, stop=["three. "]),
        raw(f"{text} {text} Grace", max_tokens=12),
    ]
    runs = []
    for flags in [["--no-drafts"], []]:
        with start_compute(grammar_server.address, *flags) as server:
            replies = [ComputeClient(server.channel).generate(each) for each in requests]
            runs.append(([(r.output, r.summary.digest) for r in replies], server.metrics()))
    (plain, plain_metrics), (drafted, metrics) = runs
    assert drafted == plain
    assert "Grace" in drafted[0][0].text
    assert plain_metrics["draft_tokens_total"] == 0
    assert metrics["generation_tokens_total"] == plain_metrics["generation_tokens_total"]
    assert metrics["draft_tokens_total"] >= metrics["draft_tokens_accepted_total"] > 20
    assert metrics["engine_steps_total"] < plain_metrics["engine_steps_total"] - 20
