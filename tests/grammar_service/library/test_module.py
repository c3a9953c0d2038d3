"""The Python module, and its masks beside the service's."""

import json
import random
import sys
import threading
from pathlib import Path

import lockstep_grammar as library
import numpy as np
import pytest
import torch
import transformers
from end_to_end.api import PERSON
from lockstep_client import InvalidRequestError
from lockstep_client.matcher import GrammarClient
from lockstep_client.vocabulary import Vocabulary

LETTERS = [b"a", b"b", b"<end>"]
TAG = {
    "type": "structural_tag",
    "triggers": ["<f>"],
    "structures": [{"begin": "<f>", "schema": PERSON, "end": "</f>"}],
}


@pytest.fixture(scope="module")
def clients(smol, grammar_server):
    vocabulary = Vocabulary.from_transformers(transformers.AutoTokenizer.from_pretrained(smol))
    with GrammarClient(vocabulary, grammar_server.address) as remote:
        yield remote, GrammarClient.in_process(vocabulary)


@pytest.mark.parametrize(
    "constraint",
    [
        {"schema": PERSON},
        {
            "schema": PERSON,
            "any_key_order": True,
            "literal_schema": True,
            "max_whitespace_bytes": 0,
        },
        {"schema": {"items": {"type": "integer"}, "uniqueItems": True}, "max_digit_count": 2},
        {"schema": list[int], "whitespace_pattern": " ?", "strips_leading_space": True},
        {"regex": r"[a-zé]+@\w{2,5}"},
        {"choice": ["yes", "yes, sir", "né"]},
        {"lark": 'sum: N ("+" N)*\nN: /[0-9]+/', "start": "sum"},
        {"gbnf": 'root ::= "(" root* ")"'},
        {"structural_tag": TAG},
    ],
)
def test_the_library_gives_the_states_of_the_service_along_random_walks(clients, constraint):
    seeded = random.Random(1)
    token_count = len(clients[0].vocabulary.tokens)
    matchers = [[client.matcher(**constraint) for _ in range(3)] for client in clients]
    texts = [[], [], []]
    for _ in range(40):
        remote, local = (
            client.move(list(zip(own, texts, strict=True)), endings=True)
            for client, own in zip(clients, matchers, strict=True)
        )
        for text, theirs, ours in zip(texts, remote, local, strict=True):
            assert (theirs is None) == (ours is None)
            allowed = []
            if theirs is not None:
                assert vars(ours) | {"words": ours.words.tolist()} == vars(theirs) | {
                    "words": theirs.words.tolist()
                }
                allowed = np.flatnonzero(ours.allowed(token_count)).tolist()
            if not allowed or seeded.random() < 0.1:
                del text[seeded.randint(0, max(0, len(text) - 1)) :]
            else:
                text.append(seeded.choice(allowed if seeded.random() < 0.9 else range(token_count)))


@pytest.mark.parametrize(
    "constraint", [{"regex": "("}, {"schema": {"pattern": r"(a)\1"}}, {"lark": "start: <|x|>"}]
)
def test_the_library_refuses_in_the_words_of_the_service(clients, constraint):
    errors = []
    for client in clients:
        with pytest.raises(InvalidRequestError) as caught:
            client.matcher(**constraint)
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


def test_a_vocabulary_loads_from_a_models_folder_and_a_report_lists_what_is_left_out(smol):
    vocabulary = library.Vocabulary.load(smol)
    grammar = library.Grammar(
        "json_schema", json.dumps({"type": "string", "pattern": r"(a)\1"}), lenient=True
    )
    [line] = grammar.report["left_out"]
    assert "pattern" in line
    tokens, is_final = library.Matcher(grammar, vocabulary).ending()
    text = transformers.AutoTokenizer.from_pretrained(smol).decode(tokens)
    assert (vocabulary.token_count, json.loads(text), is_final) == (49152, "", False)


def test_the_manuals_example_runs():
    page = (Path(__file__).resolve().parents[3] / "docs/library.md").read_text()
    exec(page.partition("## The Python module")[2].split("```")[1].removeprefix("python"))


def test_limits_reach_the_engine_and_odd_values_are_refused():
    vocabulary = Vocabulary(LETTERS, [2])
    client = GrammarClient.in_process(vocabulary, max_source_bytes=2, max_cache_bytes=0)
    assert client.matcher(regex="ab", literal_schema=False).accept([0])
    for regex, error in [("aba", "max_source_bytes"), (b"a", "bytes"), ("\ud800", "surrogate")]:
        with pytest.raises(InvalidRequestError, match=error):
            client.matcher(regex=regex)
    with pytest.raises(InvalidRequestError, match="no option"):
        GrammarClient.in_process(vocabulary, max_steps=1)
    with pytest.raises(TypeError, match="integer"):
        library.Vocabulary(LETTERS, [None])


def test_a_long_ending_comes_whole():
    matcher = library.Matcher(library.Grammar("regex", "a{3000}"), library.Vocabulary(LETTERS, [2]))
    assert matcher.ending() == ([0] * 3000, True)


def test_a_bitmask_is_filled_in_place_or_refused():
    matcher = library.Matcher(library.Grammar("regex", "b"), library.Vocabulary(LETTERS, [2]))
    for bitmask in [np.full((2, 2), -1, np.int32), torch.full((2, 2), -1, dtype=torch.int32)]:
        library.fill_bitmasks([(matcher, 1)], bitmask, library.ThreadPool(2))
        assert bitmask.tolist() == [[-1, -1], [2, 0]]
    frozen = np.zeros((1, 1), np.int32)
    frozen.flags.writeable = False
    for copied in [np.zeros((1, 1), np.int64), np.zeros((2, 4), np.int32)[:, ::2], frozen]:
        with pytest.raises(TypeError):
            matcher.fill_bitmask(copied)
    with pytest.raises(IndexError, match="no row 1"):
        matcher.fill_bitmask(np.zeros((1, 1), np.int32), 1)
    with pytest.raises(library.GrammarError, match="token 3 is outside"):
        library.Vocabulary(LETTERS, [3])
    with pytest.raises(library.LimitError, match="source"):
        library.Grammar("regex", "abc", max_source_bytes=2)


def test_python_runs_while_a_grammar_compiles():
    """Without a switch of threads, the second step could not come before the compile's end."""
    steps = []
    words = [f"word{number}" for number in range(50_000)]

    def compile_one():
        text = json.dumps(words)
        steps.append("begun")
        library.Grammar("choice", text)
        steps.append("compiled")

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=compile_one)
        thread.start()
        steps.append("other")
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert steps == ["begun", "other", "compiled"]
