"""`%json[arguments]` reads a tool's parameters, and with `lenient` it never fails."""

import json
import random

import pytest
from support.schemas import (
    DRAFT_7,
    INTEGER,
    SEED_COUNT,
    STRING,
    keys,
    random_schema,
    random_value,
    record,
)

COSTLY = {"type": "array", "uniqueItems": True, "minItems": 10**9, "items": INTEGER}


def use(schema, options="arguments, lenient"):
    return f"%json[{options}] {json.dumps(schema)}"


def accepted(engine, values):
    sentences = engine.sentences([json.dumps(value) for value in values])
    return [value for value in values if json.dumps(value) in sentences]


def pointers(report):
    lines = report.get("left_out", [])
    assert all(line.startswith("%json at line ") for line in lines)
    return [line.split(": ")[1] for line in lines]


def test_arguments_come_in_any_order_at_every_depth(engine):
    schema = {"type": "object", "properties": {"a": INTEGER, "b": record("", "cd")}}
    grammar = "start: " + use(schema | {"required": ["a", "b"]}, "arguments")
    values = [{"b": {"d": 1, "c": 1}, "a": 1}, {"a": 1, "b": {"c": 1, "d": 1}, "z": 1}]
    engine.compile("lark", grammar)
    assert accepted(engine, values) == values[:1]
    engine.compile("lark", grammar, literal_schema=True)
    assert accepted(engine, values) == values[1:]


def test_empty_properties_close_only_the_parameters_themselves(engine):
    empty = {"type": "object", "properties": {}}
    engine.compile("lark", f'start: {use(empty, "arguments")} | "=" %json {json.dumps(empty)}')
    assert engine.sentences(["{}", '{"z":1}', '={"z":1}']) == {"{}", '={"z":1}'}
    engine.compile("lark", "start: " + use(empty | {"properties": {"a": empty}}, "arguments"))
    assert accepted(engine, [{"a": {"z": 1}}])


def test_schemas_of_one_grammar_may_share_the_rest_of_a_string(engine):
    first, second = (use(STRING | {"minLength": n, "maxLength": n}, "lenient") for n in (9, 5))
    engine.compile("lark", f'start: {first} ("=" {second})?')
    rests = [text[json.JSONDecoder().raw_decode(text)[1] :] for text in engine.walks(50, 1, "a=")]
    assert {len(json.loads(rest[1:])) for rest in rests if rest} == {5}


def test_options_hold_for_their_own_schema(engine):
    regex = {"pattern": r"(a)\1"}
    assert pointers(engine.compile("lark", "start: " + use(regex, "lenient"))) == ["#/pattern"]
    grammar = f"start: {use(regex, 'lenient')} %json {json.dumps(regex)}"
    assert "#/pattern" in engine.try_compile("lark", grammar)
    assert "#/type" in engine.try_compile("lark", "start: " + use({"type": "dict"}, "arguments"))
    assert engine.compile("lark", "start: " + use({"name": "string"}, "arguments"))
    assert 'column 14: "strict" is not' in engine.try_compile("lark", "start: %json[strict] {}")


@pytest.mark.parametrize("literal_schema", [False, True])
@pytest.mark.parametrize(
    ("part", "left_out"),
    [
        ({"pattern": r"(a)\1"}, ["/pattern"]),
        ({"$ref": "#/$defs/absent"}, ["/$ref"]),
        ({"$ref": "other.json"}, ["/$ref"]),
        ({"$ref": "#/properties/x"}, ["/$ref"]),
        ({"type": "dict"}, ["/type"]),
        (STRING | {"required": True}, ["/required"]),
        ({"pattern": "("}, ["/pattern"]),
        ({"pattern": "(" * 999}, ["/pattern"]),
        ({"minLength": "1", "enum": 3}, ["/enum", "/minLength"]),
        (
            {"properties": [], "additionalProperties": False},
            ["/properties", "/additionalProperties"],
        ),
        ("string", [""]),
        (STRING | {"enum": []}, ["/enum"]),
        (STRING | {"minLength": 2, "maxLength": 1}, ["/maxLength"]),
        ({"not": {}}, ["/not"]),
        (COSTLY, ["/minItems"]),
    ],
    ids=lambda part: json.dumps(part)[:40],
)
def test_a_broken_part_is_left_out_and_the_rest_enforced(engine, part, left_out, literal_schema):
    schema = {"type": "object", "properties": {"n": INTEGER | {"minimum": 1}, "x": part}}
    grammar = "start: " + use(schema | {"required": ["n", "x"]})
    found = pointers(engine.compile("lark", grammar, literal_schema=literal_schema))
    assert found == [f"#/properties/x{end}" for end in left_out]
    x = [1] if part is COSTLY else "ab"
    values = [{"n": 1, "x": x}, {"n": 0, "x": x}, {"n": 1}]
    assert accepted(engine, values) == values[:1]


@pytest.mark.parametrize(
    ("more", "left_out"),
    [
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, ["#/$schema"]),
        ({"$ref": "#"}, ["#/$ref"]),
        ({"required": "a"}, ["#/required"]),
        ({"required": ["a", "b"], "additionalProperties": False}, ["#/additionalProperties"]),
        ({"$schema": DRAFT_7, "nullable": True}, []),
    ],
)
def test_a_broken_root_keeps_its_properties(engine, more, left_out):
    grammar = "start: " + use(record("a") | {"required": ["b"], "allOf": [record("b")]} | more)
    assert pointers(engine.compile("lark", grammar)) == left_out
    assert accepted(engine, [*keys("ab"), {"a": "x", "b": 1}, None]) == keys("ab")


def test_json_that_cannot_be_read_allows_any_object(engine):
    report = engine.compile(
        "lark", "start: %json[arguments, lenient] " + '{"a":' * 999 + "1" + "}" * 999
    )
    assert pointers(report) == ["#"]
    assert accepted(engine, [{"z": 1}, 1]) == [{"z": 1}]


def test_costly_tools_leave_the_others_their_budget(engine):
    costly = {"type": "object", "properties": dict.fromkeys("vwxyz", COSTLY), "required": ["x"]}
    tools = [*[costly] * 5, record("", "a")]
    lines = [f'  | "{number}" {use(tool)}' for number, tool in enumerate(tools)]
    report = engine.compile("lark", "\n".join(['start: "none"', *lines]))
    assert {line.split(",")[0][-1] for line in report["left_out"]} == set("23456")
    texts = ['0{"x":[1]}', '5{"a":1}', '0{"x":["a"]}', "5{}"]
    assert engine.sentences(texts) == set(texts[:2])


def damage(value, rng):
    if rng.random() < 0.06:
        return rng.choice([random_value(rng), {"$ref": "#"}, {"$ref": "#/absent"}, "dict"])
    if isinstance(value, dict):
        return {key: damage(member, rng) for key, member in value.items()}
    return [damage(item, rng) for item in value] if isinstance(value, list) else value


def test_no_schema_fails_the_compile(engine):
    for seed in range(SEED_COUNT // 3):
        rng = random.Random(seed)
        schema = {key: damage(each, rng) for key, each in random_schema(rng, 0, ["#"]).items()}
        schema |= rng.choice([{}, {"$schema": DRAFT_7}]) | {"type": "object"}
        report = engine.try_compile("lark", "start: " + use(schema), literal_schema=seed % 4 == 0)
        assert not isinstance(report, str), (seed, schema, report)
        assert len(set(pointers(report))) == len(pointers(report)), (seed, schema)
        for text in engine.walks(2, seed, '"]}:,1'):
            assert text.startswith("{"), (seed, schema, text)
