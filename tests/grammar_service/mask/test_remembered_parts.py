"""A mask that is put together from remembered parts equals one that tries every token."""

import importlib.util
import json
import random
import re
import string
import sysconfig
from importlib.resources import files
from pathlib import Path

import lockstep_grammar as library
import numpy as np
import pytest

GRAMMARS = files("lark") / "grammars"
SYNCODE = Path(importlib.util.find_spec("syncode").origin).parent / "parsers" / "grammars"
PROGRAMS = Path(__file__).parents[3] / "benchmarks" / "programs"
MODULE = (Path(sysconfig.get_path("stdlib")) / "colorsys.py").read_text()
NESTED = """x = [f(a.b[(1, {2: g(c)})], *d) for a in (e, [h(i)])]
if (j):
  k((l[0]))
  if m:
    n(o)
"""


def split(text):
    return re.findall(r"\w+|\s+|.", text)


def compare_along(grammar, pieces, more_tokens, places):
    """Reads the pieces as tokens, and compares the masks before those at the places."""
    tokens = sorted(
        {each.encode() for each in [*more_tokens, *pieces]} | {bytes([b]) for b in range(256)}
    )
    matcher = library.Matcher(grammar, library.Vocabulary([*tokens, b""], [len(tokens)]))
    bitmask = np.zeros((1, len(tokens) // 32 + 1), np.int32)

    def is_allowed(token):
        count = matcher.accept([token])
        matcher.roll_back(count)
        return count

    for index, piece in enumerate(pieces):
        matcher.fill_bitmask(bitmask)
        if index in places:
            bits = np.unpackbits(bitmask.view(np.uint8), count=len(tokens) + 1, bitorder="little")
            wrong = np.flatnonzero(bits != list(map(is_allowed, range(len(bits)))))
            assert [[*tokens, "the end"][i] for i in wrong] == [], "".join(pieces[:index])
        assert matcher.accept([tokens.index(piece.encode())])


@pytest.mark.parametrize(
    ("name", "start", "text"),
    [
        ("python", "file_input", NESTED * 2 + MODULE[MODULE.index("def rgb_to_hls") :][:600]),
        ("lark", "start", (GRAMMARS / "lark.lark").read_text()[:700]),
    ],
    ids=["python", "lark"],
)
def test_along_a_program_with_tokens_that_reach_down_the_stack(name, start, text):
    seeded = random.Random(1)
    pieces = split(text)
    places = [seeded.randrange(len(pieces)) for _ in range(400)]
    spans = {"".join(pieces[place : place + seeded.randint(2, 5)]) for place in places}
    spans |= {"".join(seeded.choices(")]}:,\n", k=seeded.randint(2, 4))) for _ in range(100)}
    grammar = library.Grammar("lark", (GRAMMARS / f"{name}.lark").read_text(), start=start)
    compare_along(grammar, pieces, spans, range(len(pieces)))


@pytest.mark.parametrize(
    ("file", "start", "text"),
    [
        (GRAMMARS / "python.lark", "file_input", NESTED.replace("\n", "\r\n")),
        (SYNCODE / "python.lark", "start", NESTED),
        *(
            (SYNCODE / f"{name}.lark", "start", (PROGRAMS / f"{name}.txt").read_text())
            for name in ("c", "java", "sql")
        ),
    ],
    ids=["python with CRLF", "syncode's python", "c", "java", "sql"],
)
def test_with_thousands_of_words_that_begin_like_keywords(file, start, text):
    """With this many words, a keyword's cache entry is a corrected copy of the identifier's."""
    seeded = random.Random(1)
    source = file.read_text()
    keywords = sorted(set(re.findall(r'"([A-Za-z_]{2,})"', source)))
    tails = [*string.ascii_lowercase, *"AZ_09é(.;=*'\"\n ", "\r\n", "()", " x"]
    words = set(keywords)
    while len(words) < 4500:
        keyword = seeded.choice(keywords)
        stem = seeded.choice([keyword, keyword.lower(), keyword[: seeded.randrange(len(keyword))]])
        words.add(stem + "".join(seeded.choices(tails, k=seeded.randrange(3))))
    tokens = words | {f" {word}" for word in words}
    # Each piece is cut in two, so that some masks start inside a keyword.
    pieces = [half for piece in split(text) for half in (piece[:2], piece[2:]) if half]
    places = set(seeded.sample(range(len(pieces)), 40))
    compare_along(library.Grammar("lark", source, start=start), pieces, tokens, places)


@pytest.mark.parametrize("wrapper", ["%lark", "%lark[tagged]"])
@pytest.mark.parametrize("word", ["[a-z]+", "[a-z ]+"])
def test_with_tokens_that_cross_a_relaxed_cut(wrapper, word):
    inner = json.dumps(f'start: "(" W W ")"\nW: /{word}/')
    grammar = library.Grammar("lark", f'start: {wrapper} {inner} "\\n</parameter>"')
    pieces = ["(", "a", "b", "c", ")", "\n</parameter>"]
    tokens = ["(ab)", "(a)", "ab)", "b)", "a b)", "ab)\n<"]
    compare_along(grammar, pieces, tokens, range(len(pieces)))


def test_a_mask_past_the_limit_leaves_the_bitmask_alone_even_if_it_is_cached(smol):
    vocabulary = library.Vocabulary.load(smol)
    bitmask = np.zeros((1, vocabulary.token_count // 32 + 1), np.int32)

    def fill(**limits):
        grammar = library.Grammar("regex", r"[a-z ]{2,30}\.\d+", **limits)
        library.Matcher(grammar, vocabulary).fill_bitmask(bitmask)

    fill()
    bitmask[:] = 7
    with pytest.raises(library.LimitError, match="max_match_steps"):
        fill(max_match_steps=1000)
    assert (bitmask == 7).all()
