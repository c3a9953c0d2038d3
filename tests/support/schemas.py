"""Schemas for tests, plain and random, and an exact judge of their values."""

import json
import os
from fractions import Fraction

import jsonschema

SEED_COUNT = int(os.environ.get("TEST_SEED_COUNT", "1000"))
KEYS = ["a", "b", "é\t"]
NUMBERS = [0, 1, 1.0, -2.5, 1e-07, 6, 12, 0.25]
SCALARS = [None, True, False, *NUMBERS, "", "a", "ab", "b1", "é\t", "🦦🦦🦦"]
# Python and ECMA-262 read these alike. Python's `$` also matches before a last newline.
PATTERNS = ["^a", "b", "^[ab]{1,2}(?![\\s\\S])", "^(?!a)", "[0-9]", "^é", "^[^a]{2}", "a|^b"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
DRAFTS = {
    "http://json-schema.org/draft-04/schema#": jsonschema.Draft4Validator,
    "http://json-schema.org/draft-07/schema#": jsonschema.Draft7Validator,
    "http://json-schema.org/draft-06/schema#": jsonschema.Draft6Validator,
    "https://json-schema.org/draft/2020-12/schema": jsonschema.Draft202012Validator,
}
TOKENS = ['{"', '":', '",', '"}', '"]', "[]", "}}", ', "', '"a"', '"b":', "\\u0061", "1,", "null"]
TOKENS += ['"a",', 'a","a"', "1,1", '1,"a"', '":1,"', "},{}", "[],[]", '"ab"', "true,"]
TOKENS += [json.dumps(key, ensure_ascii=False) for key in KEYS]
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
INTEGER = {"type": "integer"}
STRING = {"type": "string"}


def record(optional="", required="", **keywords):
    """An object of integers, with a key for each letter."""
    properties = dict.fromkeys(sorted(optional + required), INTEGER)
    return {"type": "object", "properties": properties, "required": list(required), **keywords}


def keys(*texts):
    return [dict.fromkeys(text, 1) for text in texts]


def random_value(rng, depth=0):
    kind = rng.random() * (1 if depth < 2 else 0.4)
    if kind < 0.4:
        return rng.choice(SCALARS)
    if kind < 0.65:
        return [random_value(rng, depth + 1) for _ in range(rng.randint(0, 3))]
    return {key: random_value(rng, depth + 1) for key in rng.sample(KEYS, rng.randint(0, 3))}


def random_schema(rng, depth, references):
    """`references` are those that can stand here without a loop that reads no text."""

    def inner():
        return random_schema(rng, depth + 1, ["#", "#/definitions/d"])

    def branches():
        return [random_schema(rng, depth + 1, references) for _ in range(rng.randint(1, 3))]

    keywords = {
        "type": lambda: rng.sample(TYPES, rng.randint(1, 3)),
        "enum": lambda: [random_value(rng) for _ in range(4)],
        "const": lambda: random_value(rng, 1),
        "required": lambda: rng.sample(KEYS, rng.randint(1, 2)),
        "pattern": lambda: rng.choice(PATTERNS),
        "multipleOf": lambda: rng.choice([2, 3, 0.5, 0.25]),
        "uniqueItems": lambda: True,
        "dependentRequired": lambda: {rng.choice(KEYS): rng.sample(KEYS, 1)},
        **dict.fromkeys(["minimum", "maximum"], lambda: rng.choice(NUMBERS)),
        **dict.fromkeys(["minContains", "maxContains"], lambda: rng.randint(0, 2)),
        **dict.fromkeys(["minLength", "minItems", "minProperties"], lambda: rng.randint(0, 3)),
        **dict.fromkeys(["maxLength", "maxItems", "maxProperties"], lambda: rng.randint(0, 3)),
    }
    if references:
        keywords["$ref"] = lambda: rng.choice(references)
    if depth < 3:
        keywords |= {
            "properties": lambda: {key: inner() for key in rng.sample(KEYS, 2)},
            "additionalProperties": lambda: rng.choice([False, inner()]),
            "patternProperties": lambda: {each: inner() for each in rng.sample(PATTERNS, 2)},
            **dict.fromkeys(["items", "contains", "propertyNames"], inner),
            **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties"], inner),
            "prefixItems": lambda: [inner(), inner()],
            **dict.fromkeys(["anyOf", "allOf", "oneOf"], branches),
            **dict.fromkeys(["not", "if", "then", "else"], lambda: branches()[0]),
            "dependentSchemas": lambda: {rng.choice(KEYS): branches()[0]},
        }
    weights = [{"type": 4, "properties": 4, "const": 0.3, "enum": 0.5}.get(k, 1) for k in keywords]
    chosen = rng.choices(list(keywords), weights, k=rng.randint(0, 5 - depth))
    chosen += ["then"] * ("if" in chosen) + ["contains"] * ("maxContains" in chosen and depth < 3)
    return {keyword: keywords[keyword]() for keyword in chosen}


def exact_validator(schema):
    """Judges JSON text. A number is a fraction, so that nothing is rounded."""
    base = DRAFTS[schema["$schema"]]

    def is_integer(_, value):
        is_whole = isinstance(value, Fraction) and value.denominator == 1
        return type(value) is int or (is_whole and base is not jsonschema.Draft4Validator)

    checker = base.TYPE_CHECKER.redefine("integer", is_integer)
    exact = json.loads(json.dumps(schema), parse_float=Fraction)
    del exact["$schema"]
    validator = jsonschema.validators.extend(base, type_checker=checker)(exact)
    return lambda text: validator.is_valid(
        json.loads(text, parse_float=read_fraction, object_pairs_hook=distinct_keys)
    )


def read_fraction(text):
    digits, _, exponent = text.lower().partition("e")
    return Fraction(digits) * Fraction(10) ** max(-999, min(999, int(exponent or 0)))


def distinct_keys(pairs):
    assert len(dict(pairs)) == len(pairs), pairs
    return dict(pairs)
