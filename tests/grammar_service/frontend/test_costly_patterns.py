"""What compiles can be generated: no pattern runs into a limit halfway through a text."""

import json
import random

import pytest
import regex
from support.schemas import SEED_COUNT, random_schema

CLASSES = [".", ".", r"\w", r"\S", "[a-z]", "[^a]", "[a-m ]", r"\d", "[^.\n]", "[aeiou]"]
WORDS = ["a", "e", " ", "fox", r"\. ", r"\n", "the", r"\s", r"\b", "(?<!th)"]


def random_pattern(rng, depth=0):
    def quantifier():
        low, more = rng.choice([0, 0, 1, 1, 3, 10, 40]), rng.choice([0, 2, 8, 50, 200])
        return rng.choice(["", "*", "+", "?", *[f"{{{low},{low + more}}}"] * 5])

    def piece():
        kind = rng.random()
        if kind < 0.3:
            return rng.choice(WORDS)
        if kind < 0.7 or depth == 2:
            return rng.choice(CLASSES) + quantifier()
        if kind < 0.78:
            return f"(?{rng.choice('=!')}{random_pattern(rng, 2)})"
        return f"({random_pattern(rng, depth + 1)}){quantifier()}"

    branches = range(rng.choice([1, 1, 1, 2]))
    return "|".join("".join(piece() for _ in range(rng.randint(1, 4))) for _ in branches)


FAVOURITES = [" the", " fox", "a", "e", " ", ".", "\n", " and", '"', "{", "[", ",", ":", "1"]


def random_constraint(seed):
    rng = random.Random(seed)
    pattern = random_pattern(rng)
    if seed % 2:
        return "regex", pattern
    text = {"type": "string", "pattern": f"^({pattern})$"}
    if seed % 4 == 0:
        return "json_schema", json.dumps(text)
    properties = {"text": text, "other": random_schema(rng, 1, [])}
    return "json_schema", json.dumps({"properties": properties, "required": ["text"]})


def test_no_random_constraint_compiles_and_then_fails(engine, smol):
    engine.ask(vocabulary=smol)
    seeds = range(SEED_COUNT // 20)
    generated_count = 0
    for seed in seeds:
        if not isinstance(engine.try_compile(*random_constraint(seed)), str):
            engine.ask(generate=12, seed=seed, favourites=FAVOURITES)
            generated_count += 1
    assert generated_count > 0.7 * len(seeds)


@pytest.mark.parametrize(
    "pattern",
    [
        *(r".{0,50}fox.{0,50}", r".{1,200}\. .{1,200}", r"(.{1,80}\n?){1,40}"),
        *(r"(.{0,80}\n?){1,40}", r"(.{20,80}\n?){5,40}", r".{0,50}\bfox\b.{0,50}"),
        *(r"(\b\w+\b\W*){10,50}", r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d).{8,64}", r"(\S+\s*){5,60}"),
    ],
)
def test_everyday_patterns_generate(engine, smol, pattern):
    engine.ask(vocabulary=smol)
    schema = json.dumps({"type": "string", "pattern": f"^{pattern}$"})
    for kind, grammar in [("regex", pattern), ("json_schema", schema)]:
        engine.compile(kind, grammar)
        answer = engine.ask(generate=40, seed=1, favourites=FAVOURITES[:8])
        text = bytes(answer["text"]).decode()
        text, flags = (text, 0) if kind == "regex" else (json.loads(text), regex.ASCII)
        assert regex.fullmatch(pattern, text, flags, timeout=60), (kind, text)


def test_lookaheads_that_pile_up_do_not_stall_the_compile(engine):
    pattern = r"([^a](?=[^a]{3,203}the)(?=[a-z]{40,240}[a-m ]{0,8})([a-z]+){1,9})+.+"
    assert "overlap in so many ways" in engine.try_compile("regex", pattern)


def test_a_pattern_whose_masks_would_fail_is_refused_when_it_is_compiled(engine):
    pattern = r"(\w{0,50}){1,9}((..{3,5}\w{40,240}\S{1,3}){0,50}.(?!.{10,210})|\d{3,5}a){10}"
    assert "overlap in so many ways" in engine.try_compile("regex", pattern)
    schema = {"properties": {"a": {"pattern": f"^{pattern}$"}}}
    assert "#/properties/a/pattern" in engine.try_compile("json_schema", json.dumps(schema))
