"""The back end as SGLang's scheduler finds and calls it. test_adapters.py runs this file."""

import argparse
import json

import jsonschema
import lockstep_grammar as library
import pytest
import torch
import transformers
from end_to_end.api import PERSON
from lockstep_client.sglang import LockstepGrammar
from sglang.srt.constrained.base_grammar_backend import InvalidGrammarObject, create_grammar_backend
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_context
from sglang.srt.sampling.grammar_mask import build_grammar_mask
from sglang.srt.server_args import ServerArgs

LOGIT_COUNT = 49152 + 40  # Models often have rows of padding.


@pytest.fixture(scope="module")
def tokenizer(smol):
    load_plugins()
    return transformers.AutoTokenizer.from_pretrained(smol)


def backend_for(tokenizer, **settings):
    with get_context().override_server_args(grammar_backend="lockstep", **settings) as arguments:
        return create_grammar_backend(arguments, tokenizer, LOGIT_COUNT, {tokenizer.eos_token_id})


def grammar_for(backend, key, is_reasoning=False):
    """The first request of its kind, as the grammar manager handles it."""
    future, is_cached = backend.get_cached_or_future_value(key, is_reasoning)
    assert not is_cached
    backend.set_cache(key, future.result().copy())
    return future.result()


def masked(grammars, logits):
    build_grammar_mask(grammars, vocab_size=LOGIT_COUNT, device="cpu").apply(logits)
    return logits


def allowed_texts(grammar, tokenizer):
    [row] = masked([grammar], torch.zeros(1, LOGIT_COUNT))
    return {tokenizer.decode(token) for token in row.isfinite().nonzero()}


def test_the_command_line_offers_it(tokenizer):
    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)
    arguments = parser.parse_args(["--model-path", "m", "--grammar-backend", "lockstep"])
    assert arguments.grammar_backend == "lockstep"


def test_a_batch_of_every_kind_writes_valid_texts(tokenizer, smol):
    model = transformers.AutoModelForCausalLM.from_pretrained(smol, dtype=torch.float32)
    backend = backend_for(tokenizer, constrained_json_disable_any_whitespace=True)
    schema = ("json", json.dumps(PERSON))
    grammars = [
        grammar_for(backend, key)
        for key in [schema, ("regex", "[0-9]{4}"), ("ebnf", 'root ::= "yes" | "no"')]
    ]
    grammars += [backend.get_cached_or_future_value(schema, False)[0], None]
    rows = tokenizer(["A person, in JSON:"] * len(grammars), return_tensors="pt").input_ids
    start, cache = rows.shape[1], transformers.DynamicCache()
    torch.manual_seed(0)
    while not all(each.is_terminated() for each in grammars if each):
        assert rows.shape[1] < 150
        logits = model(rows[:, cache.get_seq_length() :], past_key_values=cache).logits[:, -1]
        logits = masked(grammars, torch.nn.functional.pad(logits.detach(), (0, 40), value=-99))
        assert logits[-1].isfinite().all()
        tokens = logits.softmax(-1).multinomial(1)
        for grammar, token in zip(grammars, tokens.flatten().tolist(), strict=True):
            if grammar:
                grammar.accept_token(token)
        rows = torch.cat([rows, tokens], 1)
    texts = [text.split(tokenizer.eos_token)[0] for text in tokenizer.batch_decode(rows[:, start:])]
    for text in (texts[0], texts[3]):
        jsonschema.validate(json.loads(text), PERSON)
        assert '": ' not in text
    assert (len(texts[1]), texts[1].isdigit(), texts[2] in ("yes", "no")) == (4, True, True)


def test_draft_tokens_are_tried_and_rolled_back(tokenizer):
    grammar = grammar_for(backend_for(tokenizer), ("regex", "12"))
    one, two, end = *tokenizer.encode("12"), tokenizer.eos_token_id
    assert not grammar.try_accept_tokens([one, one])
    assert not grammar.try_accept_tokens([one, LOGIT_COUNT - 1])
    with pytest.raises(ValueError, match="does not allow"):
        grammar.accept_token(two)
    assert grammar.try_accept_tokens([one, two, end])
    assert (grammar.is_terminated(), grammar.current_token) == (True, end)
    grammar.rollback(2)
    assert allowed_texts(grammar, tokenizer) == {"2"}


def test_a_refusal_names_its_place_and_both_forms_of_structural_tag_compile(tokenizer):
    backend = backend_for(tokenizer)
    refusal = grammar_for(backend, ("json", json.dumps({"pattern": r"(a)\1"})))
    assert isinstance(refusal, InvalidGrammarObject)
    assert "/pattern" in refusal.error_message
    for tag in [
        {"triggers": ["<f>"], "structures": [{"begin": "<f>", "schema": {}, "end": "</f>"}]},
        {"format": {"type": "const_string", "value": "1"}},
    ]:
        key = ("structural_tag", json.dumps({"type": "structural_tag"} | tag))
        assert "1" in allowed_texts(grammar_for(backend, key), tokenizer)
    assert "{" in allowed_texts(grammar_for(backend, ("json", "$$ANY$$")), tokenizer)


def test_a_mask_past_a_limit_aborts_only_its_own_request(tokenizer):
    backend = backend_for(tokenizer)
    costly = library.Grammar(
        "lark", 'start: "1" WORD\nWORD: /( ?[a-y]{1,9})+z/', max_match_steps=20_000
    )
    failing, other = LockstepGrammar(backend, costly), grammar_for(backend, ("regex", "1"))
    failing.accept_token(*tokenizer.encode("1"))
    logits = masked([failing, other], torch.zeros(2, LOGIT_COUNT))
    assert logits[1].isfinite().sum() == 1
    with pytest.raises(ValueError, match="max_match_steps"):
        failing.accept_token(int(logits[0].argmax()))
    failing.rollback(1)  # As after a draft token.
    failing.accept_token(*tokenizer.encode("1"))


def test_the_reasoning_wrapper_can_forbid_a_token(tokenizer):
    bitmask = torch.full((1, 2), -1, dtype=torch.int32)
    backend_for(tokenizer).set_token_filter(bitmask, [33], 0, False, False)
    assert bitmask.tolist() == [[-1, ~2]]


def test_reasoning_stays_free(tokenizer):
    grammar = grammar_for(
        backend_for(tokenizer, reasoning_parser="deepseek-r1"), ("regex", "1"), True
    )
    assert "word" in allowed_texts(grammar, tokenizer)
    for token in tokenizer.encode("Hmm") + tokenizer.encode("</think>"):
        grammar.accept_token(token)
    assert allowed_texts(grammar, tokenizer) == {"1"}
