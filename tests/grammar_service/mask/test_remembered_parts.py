"""A mask that is put together from remembered parts equals one that tries every token."""

import random
import re
import sysconfig
from importlib.resources import files
from pathlib import Path

import lockstep_grammar as library
import numpy as np
import pytest

GRAMMARS = files("lark") / "grammars"
MODULE = (Path(sysconfig.get_path("stdlib")) / "colorsys.py").read_text()
NESTED = """x = [f(a.b[(1, {2: g(c)})], *d) for a in (e, [h(i)])]
if (j):
  k((l[0]))
  if m:
    n(o)
"""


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
    pieces = re.findall(r"\w+|\s+|.", text)
    places = [seeded.randrange(len(pieces)) for _ in range(400)]
    spans = {"".join(pieces[place : place + seeded.randint(2, 5)]) for place in places}
    spans |= {"".join(seeded.choices(")]}:,\n", k=seeded.randint(2, 4))) for _ in range(100)}
    tokens = sorted(
        {each.encode() for each in [*spans, *pieces]} | {bytes([b]) for b in range(256)}
    )
    grammar = library.Grammar("lark", (GRAMMARS / f"{name}.lark").read_text(), start=start)
    matcher = library.Matcher(grammar, library.Vocabulary([*tokens, b""], [len(tokens)]))
    bitmask = np.zeros((1, len(tokens) // 32 + 1), np.int32)

    def is_allowed(token):
        count = matcher.accept([token])
        matcher.roll_back(count)
        return count

    for index, piece in enumerate(pieces):
        matcher.fill_bitmask(bitmask)
        bits = np.unpackbits(bitmask.view(np.uint8), count=len(tokens) + 1, bitorder="little")
        assert bits.tolist() == list(map(is_allowed, range(len(bits)))), "".join(pieces[:index])
        assert matcher.accept([tokens.index(piece.encode())])
