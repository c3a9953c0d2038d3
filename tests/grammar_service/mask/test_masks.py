"""Whole masks equal those of the slow recognizer, with the caches and without."""

import json
import random

import pytest
from oracles.slow_recognizer import allowed_tokens

WIDE = rb"""(?: [\xc2-\xdf][\x80-\xbf] | \xe0[\xa0-\xbf][\x80-\xbf] | \xed[\x80-\x9f][\x80-\xbf]
    | [\xe1-\xec\xee\xef][\x80-\xbf]{2} | \xf0[\x90-\xbf][\x80-\xbf]{2}
    | [\xf1-\xf3][\x80-\xbf]{3} | \xf4[\x80-\x8f][\x80-\xbf]{2} )"""
PARTS = {
    b"STRING": b'" CHAR* "',
    b"CHAR": rb"""(?: [\x20\x21\x23-\x5b\x5d-\x7f] | WIDE | \\["\\/bfnrt]
        | \\u (?: [0-9a-cefA-CEF] HEX{3} | [dD][0-7] HEX{2}
                | [dD][89abAB] HEX{2} \\u [dD][c-fC-F] HEX{2} ) )""",
    b"WIDE": WIDE,
    b"HEX": b"[0-9a-fA-F]",
    b"GAP": rb"[\x20\t\n\r]{0,32}",
    b"WHOLE": b"-? (?: 0 | [1-9][0-9]{0,31} )",
}

# Name: the constraint, its language for the slow recognizer, and a sentence. In the sentence, a
# bar marks each place at which the real vocabulary's mask is compared.
CASES = {
    "record": (
        "json_schema",
        {
            "type": "object",
            "properties": {
                "id": {"type": "integer"},
                "tag": {"enum": ["new", "née", None]},
                "note": {"type": "string", "minLength": 2, "maxLength": 5},
            },
            "required": ["note"],
            "additionalProperties": False,
        },
        rb"""GAP \{ GAP (?: "id": GAP WHOLE (?:\.0{1,32})? , GAP )?
             (?: "tag": GAP (?: "new" | "n\xc3\xa9e" | null ) , GAP )?
             "note": GAP " CHAR{2,5} " GAP \} GAP""",
        '|{|"id":| -12|, "tag": "n|ée","note":"é\\|n\\ud83e|\\udda6x|"|\n}| ',
    ),
    "undeclared keys": (
        "json_schema",
        {
            "type": "object",
            "properties": {"in": {"const": 1}},
            "additionalProperties": {"const": "x"},
        },
        rb"""GAP \{ GAP (?: (?: "in": GAP (?: 1 (?:\.0{1,32})? (?:[eE]\+?0?0)? ) | (?&other) )
             (?: , GAP (?&other) )* GAP )? \} GAP
             (?(DEFINE) (?<other> " CHAR* " (?<! [{,] GAP " (?:i|\\u0069) (?:n|\\u006[eE]) " )
                 (?<! "inn":"x" (?: ,\x20"\\u0069\\u006e\xc3\xa9":"x" )?  # No key stands twice.
                      , GAP " (?:i|\\u0069) (?:n|\\u006[eE]){2} " )
                                  : GAP "x" ) )""",
        '{"in":1,"i|nn":"x", "\\u0069\\u006eé":"x"}',
    ),
    "nested arrays": (
        "json_schema",
        {"type": ["array", "string"], "items": {"$ref": "#"}, "maxItems": 2, "maxLength": 300},
        rb"""GAP (?<value> " CHAR{0,300} "
             | \[ GAP (?: (?&value) (?: , GAP (?&value) )? GAP )? \] ) GAP""",
        '[[["a|"],["", [|]]],"bc"]',
    ),
    "a pattern that may match anywhere": (
        "json_schema",
        {"type": "array", "items": {"type": "string", "pattern": "a/", "minLength": 3}},
        rb"""GAP \[ GAP (?: (?&item) (?: , GAP (?&item) )* GAP )? \] GAP
             (?(DEFINE) (?<item> " (?: CHAR+ (?&match) CHAR* | (?&match) CHAR+ ) " )
                        (?<match> (?: a | \\u0061 ) (?: / | \\/ | \\u002[fF] ) ) )""",
        '[|"|é\\"a|/","a/|.", "\\u0061\\/|x|"]',
    ),
    "regex": (
        "regex",
        r"[^a-c]{2,4}(ab|abc)+\.?",
        rb"(?: [\x00-\x60\x64-\x7f] | WIDE ){2,4} (?: ab | abc )+ \.?",
        "|x🦦|ab|cab.|",
    ),
    "keywords": (
        "lark",
        'start: ("let" NAME "=" sum ";")+\nsum: sum "+" atom | atom\n'
        'atom: NAME | INT | "(" sum ")"\n%import common (CNAME, INT)\nNAME: CNAME\n%ignore " "',
        rb"""(?: \x20* let \x20* (?&name) \x20* = (?&sum) ; )+ \x20*
             (?(DEFINE) (?<name> [A-Za-z_][A-Za-z_0-9]* ) (?<sum> (?&atom) (?: \+ (?&atom) )* )
                        (?<atom> \x20* (?: (?&name) | [0-9]+ | \( (?&sum) \) ) \x20* ) )""",
        "let x|y = ((let+ 12|)|)|;| let z=1;",
    ),
    "a string among other terminals": (
        "lark",
        'start: (TEXT | EMPTY)+\nTEXT: /"[^"]+"/\nEMPTY: "\\"\\""',
        rb"""(?: " (?: [\x00-\x21\x23-\x7f] | WIDE )* " )+""",
        '"|a| é"|""|"b"',
    ),
    "a relaxed cut": (
        "lark",
        'start: WORD WORD "!" TEXT\nWORD: /[a-z]+/\nTEXT: /".*?"/',
        rb"""[a-z]{2,} ! " (?: [\x00-\x09\x0b-\x21\x23-\x7f] | WIDE )* " """,
        'a|bc!"|é"',
    ),
}


def compare(engine, vocabulary, case, places):
    kind, grammar, pattern, sentence = case
    engine.compile(
        kind, grammar if isinstance(grammar, str) else json.dumps(grammar), literal_schema=True
    )
    for name, part in PARTS.items():
        pattern = pattern.replace(name, b"(?:" + part + b")")
    tokens = [text and bytes(text) for text in vocabulary["texts"]]
    for place in places:
        text = sentence.replace("|", "").encode()[:place]
        expected = allowed_tokens(pattern, text, tokens, vocabulary["ends"])
        assert expected, text
        for way, allowed in engine.ask(masks_after=list(text)).items():
            assert [tokens[i] for i in set(allowed) ^ set(expected)] == [], (way, text)


def test_with_tokens_that_span_anything_at_every_byte(engine):
    rng = random.Random(1)
    corpus = "".join(case[3] for case in CASES.values()).replace("|", "").encode()
    starts = range(len(corpus))
    pieces = [corpus[start : start + size] for start in starts for size in (2, 3, 5, 9)]
    mixed = [rng.choice(pieces)[:2] + rng.choice(pieces)[:2] for _ in range(500)]
    broken = [b"\xc0\x80", b"\xed\xa0", b"\xf4\x90", b'\xc3"', b"\\ud800x", b" " * 33, b"1" * 33]
    vocabulary = engine.use_tokens([*(bytes([i]) for i in range(256)), *pieces, *mixed, *broken])
    for case in CASES.values():
        compare(engine, vocabulary, case, range(len(case[3].replace("|", "").encode()) + 1))


def test_with_a_real_vocabulary(engine, smol):
    vocabulary = engine.ask(vocabulary=smol)
    for case in CASES.values():
        parts = case[3].encode().split(b"|")
        compare(engine, vocabulary, case, [len(b"".join(parts[:n])) for n in range(1, len(parts))])


@pytest.mark.parametrize("count", [1, 150, 290, 295, 299, 300])
def test_a_far_limit_is_met_exactly(engine, count):
    vocabulary = engine.use_tokens(
        [b'"', b"a", b'a"', b"aaaaaa", b'aaaaa"', *map(bytes, zip(range(65, 97)))]
    )
    schema = {"type": "string", "minLength": 295, "maxLength": 300}
    case = ("json_schema", schema, rb'" (?: [A-Z\[\]^_`a] | \\["\\] ){295,300} "', '"' + "a" * 300)
    compare(engine, vocabulary, case, [count - 1 or 1, count + 1])
