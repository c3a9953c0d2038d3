"""Patterns mean what Python's `re.fullmatch` says."""

import json
import random
import re
import sys
import unicodedata
from typing import Annotated

import lark
import pydantic
import pytest
import regex

CHARACTERS = "aB é\n"
ATOMS = [
    "a",
    "b",
    "B",
    "é",
    " ",
    r"\n",
    ".",
    "[ab]",
    "[^a]",
    r"\w",
    r"\W",
    r"\s",
    r"[^\s]",
    "[a-é]",
]
ASSERTIONS = ["^", "$", r"\A", r"\Z", r"\b", "(?<=a)", "(?<![a ])"]
ASSERTIONS += [r"\b", "(?<=é)", r"(?<!\w)", "(?<!a.)", "(?<=ab|B )"]
GROUPS = ["(", "(?:", "(?:", "(?i:", "(?s:", "(?m:", "(?a:", "(?=", "(?!"]
QUANTIFIERS = ["", "", "", "*", "+", "?", "*?", "+?", "{2}", "{,2}", "{1,3}?", "{2,}"]


def random_pattern(rng, depth=0):
    def piece():
        if rng.random() < 0.1:
            return rng.choice(ASSERTIONS)
        if depth < 2 and rng.random() < 0.3:
            atom = rng.choice(GROUPS) + random_pattern(rng, depth + 1) + ")"
        else:
            atom = rng.choice(ATOMS)
        return atom + rng.choice(QUANTIFIERS)

    branch_count = rng.choice([1, 1, 2])
    return "|".join("".join(piece() for _ in range(rng.randint(0, 3))) for _ in range(branch_count))


def test_random_patterns_match_what_re_matches(engine):
    engine.use_pieces(CHARACTERS + "b", 2)
    texts = engine.all_texts(CHARACTERS + "b", 4)
    compared_count = 0
    for seed in range(400):
        pattern = random_pattern(random.Random(seed))
        expected = set(filter(re.compile(pattern).fullmatch, texts))
        if isinstance(answer := engine.try_compile("regex", pattern), str):
            is_empty = "unsatisfiable" in answer or "can spell no text" in answer
            assert is_empty, (seed, pattern)
            assert not expected, (seed, pattern)
            continue
        assert engine.sentences(texts) == expected, (seed, pattern)
        compared_count += 1
    assert compared_count > 330


def test_random_walks_end_in_a_match(engine):
    engine.use_pieces("abB \n", 3)
    walked_count = 0
    for seed in range(400, 600):
        pattern = random_pattern(random.Random(seed))
        if isinstance(engine.try_compile("regex", pattern), str):
            continue
        for text in engine.walks(5, seed, "abB \n"):
            assert re.fullmatch(pattern, text), (seed, pattern, text)
        walked_count += 1
    assert walked_count > 140


def test_counted_repeats_that_overlap_match_what_re_matches(engine):
    texts = engine.all_texts("ab", 10)
    engine.use_pieces("ab", 4)
    for seed in range(150):
        rng = random.Random(seed)

        def repeat(body, rng=rng):
            low = rng.randint(0, 3)
            return f"(?:{body}){{{low},{low + rng.randint(0, 3)}}}"

        atoms = [rng.choice(["a", "b", ".", ".", "a?", "(?!b).", "(?=.a)."]) for _ in range(4)]
        pattern = repeat(repeat(atoms[0]) + atoms[1]) + atoms[2] + repeat(atoms[3])
        if isinstance(answer := engine.try_compile("regex", pattern), str):
            assert "unsatisfiable" in answer or "can spell no text" in answer, (seed, pattern)
            continue
        assert engine.sentences(texts) == set(filter(re.compile(pattern).fullmatch, texts)), pattern
        assert all(re.fullmatch(pattern, text) for text in engine.walks(2, seed, "ab")), pattern


@pytest.mark.parametrize(
    "pattern", [r".{0,9}fox.{0,5}", r"(.{1,7}\n?){1,3}", r".{0,9}\bfox\b.{0,5}", r"(\w{1,5} ?){2}"]
)
def test_tokens_that_are_allowed_at_once_are_those_that_can_be_taken(engine, smol, pattern):
    engine.ask(vocabulary=smol)
    schema = json.dumps({"type": "string", "pattern": f"^{pattern}$", "maxLength": 16})
    for kind, grammar, start in [("regex", pattern, ""), ("json_schema", schema, '"')]:
        engine.compile(kind, grammar)
        for text in ["", "a fox"]:
            masks = engine.ask(masks_after=list((start + text).encode()))
            assert masks["cached"] == masks["advanced"], (kind, text)


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"[[:alpha:]]+", r"[[:^digit:][:space:]]", r"[^[:punct:]]", r"(?i)[[:lower:]]"),
        *(r"\x{e9}\u{61}?\U{2d}?", r"a(?i)b|é", r"(?i)a(?-i)b", r"(?U)a+b?"),
        *(r"[a-z&&[^aeiou]]+", r"[a-z--b]", r"[[:word:]--\d]", r"[[a-b][0-9]]", r"[a-b~~b-z]"),
        *(r"[a-z[0-9]]+", r"[\w[ -]]+", r"[\[\]a-z--b]", r"[\w&&\p{Latin}]", r"[\w--\p{Han}]"),
        *(r"[\p{L}&&\p{Latin}]", r"[^[a-z]--b]", r"-?\b{start}a\b{end}-?", r".\b{start-half}a"),
    ],
)
def test_a_schema_reads_rusts_syntax_as_pydantic_does(engine, pattern):
    pattern = f"^(?:{pattern})$"
    judge = pydantic.TypeAdapter(Annotated[str, pydantic.Field(pattern=pattern)])
    texts = engine.all_texts("abB1-_ [" + ("" if "b{" in pattern else "é"), 3)
    expected = {json.dumps(text) for text in texts if judge.validator.isinstance_python(text)}
    assert expected
    engine.compile("json_schema", json.dumps(judge.json_schema()))
    assert engine.sentences(list(map(json.dumps, texts))) == expected


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "pattern", [r"[+--/]", r"[a&&*]", r"[[\]a]+[b]?", r"[^[]+a", r"[a[]]", r"[a[\]]+-?[b]?"]
)
def test_a_class_that_only_looks_like_rusts_keeps_its_meaning(engine, pattern):
    texts = engine.all_texts("ab+-/&*[]", 2)
    engine.compile("json_schema", json.dumps({"type": "string", "pattern": f"^{pattern}$"}))
    expected = set(map(json.dumps, filter(re.compile(pattern).fullmatch, texts)))
    assert engine.sentences(list(map(json.dumps, texts))) == expected


@pytest.mark.parametrize(
    "grammar",
    [
        'start: (N | M) (/\\bor\\b/ (N | M))*\nN: /1+/\nM: /[-é]/\n%ignore " "',
        "start: ITEM+\nITEM: /\\bo/ | /r|-|é/ | /1?\\b /",
        "start: /\\b\\w{1,10}\\b/ (/[- ]/ /\\w{1,30}\\b/)*",
        'start: /[or1]{2,}(?<!or)/ "-" /.*\\b1/',
    ],
)
def test_a_lark_terminal_sees_the_word_boundary_before_it(engine, grammar):
    characters = "or1-é "
    engine.use_pieces(characters, 2)
    texts = engine.all_texts(characters, 5)
    parser = lark.Lark(grammar, parser="lalr")

    def parses(text):
        try:
            return parser.parse(text) is not None
        except lark.LarkError:
            return False

    report = engine.compile("lark", grammar)
    expected, found = set(filter(parses, texts)), engine.sentences(texts)
    assert expected
    assert expected <= found if report["relaxed_count"] else expected == found
    assert engine.walks(20, 0, characters)


@pytest.mark.parametrize(
    "pattern", [r"\w", r"\d", r"\s", r"[^\W\d]", r"(?a)\w", "(?i)[a-zа-яσßΐ]", "(?i)[^k]", "."]
)
def test_unicode_classes_are_pythons(engine, pattern):
    # What Unicode 3.2 had assigned is the same in the tables of any Python and any utf8proc.
    points = [*range(0x3100), *range(0x3100, sys.maxunicode, 97)]
    texts = [c for c in map(chr, points) if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs")]
    engine.compile("regex", pattern)
    assert engine.sentences(texts) == set(filter(re.compile(pattern).fullmatch, texts))


@pytest.mark.parametrize(
    "pattern",
    [
        "[]a]+",
        "[^]a]",
        r"[a\-{]+",
        "[a-]+",
        "a{",
        "a{,}",
        "a{}",
        "a{1,",
        r"\x61\u002c?\173?",
        r"[\141-\175]\0?",
        "(?x) a + # comment\n [ ] \\ ?",
        "(?P<name>a)(?#comment)+",
        r"(?i)A(?-i:a)",
        r"^(?!^[-,]*$)[-a,]+",
        r"a\B1|,\B-",
    ],
)
def test_corners_of_the_syntax(engine, pattern):
    texts = engine.all_texts("a]-{},1 ", 4)
    expected = set(filter(re.compile(pattern).fullmatch, texts))
    assert expected
    engine.compile("regex", pattern)
    assert engine.sentences(texts) == expected


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"\pL", r"\PN", r"\p{Letter}", r"\p{digit}", r"\p{gc=Uppercase_Letter}", r"\p{^Zs}"),
        *(r"\p{Greek}", r"\p{Script=Han}", r"\p{sc=Cyrl}", r"[\p{Hiragana}\p{Thai}]"),
        *(r"\p{White_Space}", r"\p{ASCII}", r"\p{Any}", r"[^\P{Latin}a]"),
    ],
)
def test_unicode_properties_are_those_of_the_regex_package(engine, pattern):
    old = unicodedata.ucd_3_2_0
    points = [*range(0x3100), *range(0x3100, 0x30000, 97)]
    texts = [
        c
        for c in map(chr, points)
        if old.category(c) not in ("Cn", "Cs")
        and regex.fullmatch(rf"\p{{{old.category(c)}}}", c)
        and old.category(c) == unicodedata.category(c)
    ]
    expected = set(filter(regex.compile(pattern).fullmatch, texts))
    engine.compile("regex", pattern)
    assert engine.sentences(texts) == expected
    engine.compile("json_schema", json.dumps({"type": "string", "pattern": f"^{pattern}$"}))
    assert engine.sentences([json.dumps(c) for c in texts]) == set(map(json.dumps, expected))
