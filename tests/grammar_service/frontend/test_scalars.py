"""Ranges, steps and formats, beside Python's own fractions, dates and addresses."""

import datetime
import ipaddress
import json
import random
import re
import uuid
from fractions import Fraction

import pytest

DIGITS = [*"0123456789", "00", "99", "0.", ".", "-", "e-", "e"]


def random_number(rng):
    text = rng.choice(["", "-"]) + str(rng.choice([0, 1, 9, 10, 99, rng.randint(0, 1200)]))
    return text + rng.choice(["", "", ".0", ".5", ".05", f".{rng.randint(0, 999)}"])


def test_numbers_are_held_to_their_range_exactly(engine):
    engine.use_tokens([bytes([byte]) for byte in range(256)] + [each.encode() for each in DIGITS])
    valid_count = 0
    for seed in range(150):
        rng = random.Random(seed)
        low, high = sorted((random_number(rng) for _ in range(2)), key=Fraction)
        checks = {
            f'"minimum": {low}': lambda x, edge=low: x >= Fraction(edge),
            f'"exclusiveMinimum": {low}': lambda x, edge=low: x > Fraction(edge),
            f'"maximum": {high}': lambda x, edge=high: x <= Fraction(edge),
            f'"exclusiveMaximum": {high}': lambda x, edge=high: x < Fraction(edge),
        }
        step = rng.choice(["0.01", "0.5", "0.35", "3", "20", "128"])
        checks[f'"multipleOf": {step}'] = lambda x, step=step: x % Fraction(step) == 0
        checks['"not": {"multipleOf": 2}'] = lambda x: x % 2 != 0
        checks['"allOf": [{"type": "integer"}]'] = lambda x: x.denominator == 1
        chosen = rng.sample(list(checks), rng.randint(1, 4))
        schema = f'{{"type": "number", {", ".join(chosen)}}}'
        texts = [low, high, *(random_number(rng) for _ in range(200))]
        texts = [text for text in texts if not re.fullmatch(r"-[0.]+", text)]
        answer = engine.try_compile("json_schema", schema, literal_schema=True)
        written = [] if isinstance(answer, str) else engine.walks(5, seed, DIGITS)
        valid = {t for t in texts + written if all(checks[c](Fraction(t.strip())) for c in chosen)}
        if isinstance(answer, str):
            assert "unsatisfiable" in answer
            assert not valid, schema
        else:
            assert engine.sentences(texts + written) == valid, schema
        valid_count += len(valid)
    assert valid_count > 2000


def is_date(text):
    return re.fullmatch(r"\d{4}-\d\d-\d\d", text) and datetime.date.fromisoformat(text)


def is_uuid(text):
    return str(uuid.UUID(text)) == text.lower()


ORACLES = {
    "date": (is_date, ["2024-02-29", "1900-02-28", "2000-02-29", "0001-12-31", "2023-04-30"]),
    "ipv4": (ipaddress.IPv4Address, ["192.168.0.1", "255.250.249.10"]),
    "ipv6": (
        ipaddress.IPv6Address,
        [
            "::",
            "1:2:3:4:5:6:7:8",
            "1::7:8",
            "1:2:3:4:5:6:1.2.3.4",
            "::f:1.2.3.4",
            "1:2:3:4:5:6:7::",
        ],
    ),
    "uuid": (is_uuid, ["123e4567-e89b-12d3-A456-426614174000"]),
}


@pytest.mark.parametrize("name", ORACLES)
def test_formats_agree_with_python(engine, name):
    oracle, examples = ORACLES[name]

    def is_valid(text):
        try:
            return bool(oracle(json.loads(text)))
        except ValueError:
            return False

    rng = random.Random(name)
    texts = list(examples)
    while len(texts) < 4000:
        text = rng.choice(examples if rng.random() < 0.7 else texts)
        at = rng.randint(0, len(text))
        piece = rng.choice([*"0123456789af:.-", "", "1:", "::"])
        texts.append(text[:at] + piece + text[at + rng.randint(0, 2) :])
    engine.compile("json_schema", json.dumps({"type": "string", "format": name}))
    texts = [json.dumps(text) for text in texts] + engine.walks(20, 0, "0123456789:.-")
    assert engine.sentences(texts) == set(filter(is_valid, texts))


@pytest.mark.parametrize(
    ("name", "valid", "invalid"),
    [
        ("date-time", ["2024-03-01T09:30:00.25+05:30"], ["2024-03-01T09:30:00", "2024-03-01"]),
        ("duration", ["P1Y2M", "PT90M", "P3W"], ["P", "P1H", "P1DT"]),
        ("email", ["a.b+c@d-e.example", '"a b"@[10.0.0.1]'], ["a@", "a..b@c", "a@-b"]),
        ("hostname", ["a-1.example", "a" * 63], ["a" * 64, "a.", "xn--a", "a." * 127 + "a"]),
        ("uri", ["s://u@[::1]:8/p%20?q#f", "urn:a:b"], ["/p", "s://a b", "s:%2", "s:é"]),
        ("uri-reference", ["", "../a:b", "//h"], ["1:a", "a#b#c"]),
        ("iri", ["s://é/ü"], ["é"]),
        ("iri-reference", ["é#ü"], ["é ü"]),
        ("uri-template", ["/a{?b,c*}{d:3}"], ["{", "{a b}", "{a:0}"]),
        ("json-pointer", ["", "/a~1b/"], ["a", "/~"]),
        ("relative-json-pointer", ["0#", "12/a"], ["", "01", "/a"]),
    ],
)
def test_formats_without_an_oracle_take_their_examples(engine, name, valid, invalid):
    engine.compile("json_schema", json.dumps({"type": "string", "format": name}))
    texts = [json.dumps(text) for text in valid + invalid]
    assert engine.sentences(texts) == set(texts[: len(valid)])
    assert engine.walks(3, 0, "ab1:./@")
