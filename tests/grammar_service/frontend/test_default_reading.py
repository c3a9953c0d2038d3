"""By default a schema gives what its author meant, and nothing that the standard rules out."""

import json
import random
from pathlib import Path

import pytest
from support.schemas import (
    DRAFT_7,
    DRAFTS,
    INTEGER,
    SEED_COUNT,
    STRING,
    TOKENS,
    exact_validator,
    keys,
    random_schema,
    record,
)

# Model-written and model-labelled.
REPORTED = (Path(__file__).parent / "reported-schemas.jsonl").read_text().splitlines()


def tagged(tag, key):
    return {"properties": {"t": {"const": tag}, key: INTEGER}, "required": ["t"]}


def expect_texts(engine, schema, accepted, rejected, **options):
    engine.compile("json_schema", json.dumps(schema), **options)
    assert engine.sentences(accepted + rejected) == set(accepted)
    assert engine.walks(3, 0, '"]}:,1')


def expect(engine, schema, accepted, rejected, **options):
    texts = ([json.dumps(value) for value in values] for values in (accepted, rejected))
    expect_texts(engine, schema, *texts, **options)


@pytest.mark.parametrize("row", list(map(json.loads, REPORTED)), ids=lambda row: row["id"])
def test_a_reported_fault_is_absent(engine, row):
    expect_texts(engine, json.loads(row["grammar"]), row["accept"], row["reject"])


CLOSED = {
    "plain": (record("ab"), keys("", "a", "ba"), keys("z", "az")),
    "required": (record("a") | {"required": ["b"]}, keys("b", "ab"), keys("bz")),
    "reference": (record("a") | {"$ref": "#/x", "x": record("b")}, keys("ab"), keys("az")),
    "beside a reference": (
        record("a") | {"$schema": DRAFT_7, "$ref": "#/x", "x": record("b")},
        keys("ab"),
        keys("az"),
    ),
    "allOf": ({"allOf": [record("a"), record("b")]}, keys("ab"), keys("az")),
    "branches of one object": (
        record("a", anyOf=[record("", "b"), record("", "c")]),
        keys("ab", "ac", "abc"),
        [*keys("a", "bz"), {"b": 1, "c": "x"}],
    ),
    "recursive branches": (
        record("a", anyOf=[{"properties": {"b": {"$ref": f"#/{to}"}}} for to in "xy"] + [{}])
        | {to: {"properties": {"b": {"$ref": f"#/{to}"}}} for to in "xy"},
        [{"b": {"b": {}}}],
        [{"b": {"z": 1}}],
    ),
    "bare union": ({"anyOf": [record("", "a"), record("", "b")]}, keys("a", "b"), keys("ab", "az")),
    "tagged union": (
        {"type": "object", "oneOf": [tagged(1, "a"), tagged(2, "b")]},
        keys("ta"),
        keys("tb", "tz"),
    ),
    "oneOf": (
        {"oneOf": [record("c", "a"), record("d", "b")]},
        keys("ac", "bd"),
        [*keys("az"), {"a": 1, "b": "x"}, {"a": 1, "d": "x"}],
    ),
    "dependencies": (record("a", dependentRequired={"a": ["b"]}), keys("ab", "b"), keys("a", "z")),
    "condition": (
        record("a", **{"if": {"properties": {"k": {"const": 1}}}, "then": record("", "b")}),
        [*keys("kb", "bk"), {"k": 2}],
        [*keys("k", "kbz"), {"k": 2, "z": 1}],
    ),
    "enough keys": (record("ab", minProperties=2), keys("ab"), keys("a", "az")),
    "not": (record("ab", **{"not": {"required": ["a", "z"]}}), keys("ab"), keys("z", "y")),
    "null": (record("a", additionalProperties=None), keys("a"), keys("z")),
    "nested": ({"additionalProperties": record("a")}, [{"z": {"a": 1}}], [{"z": {"z": 1}}]),
    "unique items": (
        {"uniqueItems": True, "items": record("a")},
        [keys("a", "")],
        [keys("az"), keys("a", "az"), keys("a", "a"), [{"a": 1}, {"a": 2, "z": 1}]],
    ),
}


@pytest.mark.parametrize("name", CLOSED)
def test_an_object_gets_only_the_keys_that_are_named_for_it(engine, name):
    expect(engine, *CLOSED[name])


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        {"type": "object", "properties": {}},
        {"required": ["a"]},
        record("a", additionalProperties=True),
        record("a", additionalProperties=INTEGER),
        record("a", unevaluatedProperties=True),
        record("a", patternProperties={"^x": STRING}),
        record("a", propertyNames={"maxLength": 1}),
        record("a", allOf=[{"additionalProperties": True}]),
        record("a", minProperties=2),
        record("a", **{"not": {"maxProperties": 1}}),
        record("a", **{"not": {"properties": {"z": False}}}),
        record("a", **{"not": record("a", additionalProperties=False)}),
        {"oneOf": [record("a"), record("a", additionalProperties=False)]},
        {"type": "object", "if": record("a"), "then": {"required": ["a"]}},
        {"type": "object", "if": {"$ref": "#/x"}, "then": record("b"), "x": record("a")},
        {"type": "object", "not": record("", "b")},
        {"type": "object", "dependentSchemas": {"a": record("b")}},
        {"type": "object", "properties": {"b": {"$ref": "#"}}, "minProperties": 1},
    ],
    ids=json.dumps,
)
def test_an_object_that_allows_or_needs_other_keys_stays_open(engine, schema):
    expect(engine, schema, keys("ayz"), [])


def test_only_required_keys_keep_their_order(engine):
    expect(engine, record("ac", "bd"), keys("bd", "cbda", "bdca"), keys("db", "adb", "ab"))
    expect(engine, {"allOf": [record("ab"), {"required": ["b", "a"]}]}, keys("ab"), keys("ba"))
    expect(engine, record("", "ab", additionalProperties=True), keys("zayb"), keys("zba"))
    expect(engine, record("ab", dependentRequired={"b": ["a"]}), keys("ab", "ba"), keys("b"))
    expect(engine, record("ac", "bd"), keys("abcd"), keys("cbda"), literal_schema=True)


@pytest.mark.parametrize(
    ("schema", "written", "only_literal"),
    [
        (INTEGER, ["1", "-20"], ["1.0"]),
        (INTEGER | {"minimum": 1, "multipleOf": 2}, ["2"], ["2.0"]),
        (INTEGER | {"enum": [10, 2.0]}, ["10", "2"], ["10.0", "2.0", "1e1"]),
        ({"const": 3}, ["3"], ["3.0"]),
        ({"type": "number", "enum": [3]}, ["3", "3.0"], []),
        ({"type": "number"}, ["1.0", "1e-308"], ["1e0000"]),
        ({"format": "time"}, ['"09:30:00.123456789Z"'], ['"09:30:00.0000000000Z"', '"09:30:00z"']),
        ({"format": "time"}, ['"23:59:60.5Z"'], ['"23:59:60.0000000000Z"', '"23:59:60z"']),
        ({"format": "date-time"}, ['"2031-04-05T06:07:08Z"'], ['"2031-04-05t06:07:08Z"']),
        ({"format": "duration"}, ['"PT123456789S"'], ['"PT0000000000S"', '"P1000000000W"']),
        ({"format": "relative-json-pointer"}, ['"12/a"'], ['"1000000000"']),
        ({"format": "date"}, ['"2031-04-05"'], [r'"2031\u002d04-05"']),
        ({"propertyNames": {"format": "duration"}}, ['{"P1D":1}'], ['{"P1000000000D":1}']),
        ({"format": "time", "pattern": r"\.\d{12}z"}, ['"09:30:00.000000000000z"'], []),
        ({"format": "time", "enum": ["09:30:00z"]}, ['"09:30:00z"'], []),
    ],
)
def test_scalars_are_written_without_runs_to_loop_in(engine, schema, written, only_literal):
    expect_texts(engine, schema, written, only_literal)
    expect_texts(engine, schema, written + only_literal, [], literal_schema=True)


def test_negations_judge_by_the_standard(engine):
    expect_texts(engine, {"type": "number", "not": INTEGER}, ["1.5"], ["1", "1.0"])
    expect(engine, {"not": {"format": "time"}}, ["x"], ["09:30:00z", "09:30:00.0000000000Z"])
    expect(engine, {"not": record("a")}, [{"a": "x"}], keys("az"))


def test_beside_a_pattern_a_time_may_omit_its_seconds_and_zone(engine):
    times = ["09:30", "09:30Z", "09:30:15", "09:30:15.5+01:00"]
    expect(engine, {"format": "time", "pattern": "^0"}, times, ["09", "09:60", "19:30", "09:30.5"])
    schema = {"format": "date-time", "allOf": [{"pattern": "^2"}]}
    expect(engine, schema, ["2031-04-05T06:07"], ["2031-02-30T06:07", "2031-04-05"])
    expect(engine, {"format": "time"}, [], times[:3])
    expect(engine, {"format": "time", "pattern": "^0"}, [], times[:3], literal_schema=True)


@pytest.mark.parametrize(
    "schema",
    [
        STRING,
        STRING | {"enum": ["a"]},
        {"const": "a"},
        {"$ref": "#/x", "x": STRING},
        {"$schema": DRAFT_7, "$ref": "#/x", "x": STRING},
        {"allOf": [STRING]},
        {"anyOf": [STRING, {"type": "array"}]},
        {"oneOf": [STRING | {"nullable": True}, {"type": "array", "nullable": True}]},
    ],
    ids=json.dumps,
)
def test_nullable_admits_null(engine, schema):
    expect(engine, schema | {"nullable": True}, [None, "a"], [1])
    expect(engine, schema | {"nullable": True}, ["a"], [None], literal_schema=True)


def test_a_misplaced_null_is_absent(engine):
    names = "type enum required properties items anyOf not $ref pattern minimum maxItems format"
    expect(engine, dict.fromkeys(names.split()), [1, "a", [1], {"z": 1}], [])
    expect(engine, {"const": None, "default": None}, [None], [1])
    assert "#/enum" in engine.try_compile("json_schema", '{"enum": null}', literal_schema=True)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"name": "n", "strict": True, "schema": STRING}, "pass only #/schema"),
        ({"type": "json_schema", "json_schema": {"schema": STRING}}, "only #/json_schema/schema"),
        ({"type": "function", "function": {"parameters": STRING}}, "only #/function/parameters"),
        ({"name": "n", "description": "d", "input_schema": STRING}, "a tool's definition"),
        ({"type": "json_object"}, "response_format"),
        ({"name": "string"}, '"name" is not a keyword'),
        ({"title": "string", "age": INTEGER}, '"age" is not a keyword'),
        ({"title": STRING}, '"title" is not a keyword here'),
    ],
)
def test_a_file_that_is_no_schema_is_refused_with_the_cause(engine, document, cause):
    answer = engine.try_compile("json_schema", json.dumps(document))
    assert "not a JSON Schema" in answer
    assert cause in answer


@pytest.mark.parametrize(
    "schema", [{}, True, {"title": "A", "x-note": 1, "$defs": {}}, {"$schema": DRAFT_7, "v": 1}]
)
def test_a_schema_that_asserts_nothing_allows_any_value(engine, schema):
    expect(engine, schema, [1, {"z": []}], [])


def test_random_schemas_compile_and_write_only_valid_values(engine):
    engine.use_tokens([bytes([byte]) for byte in range(256)] + [each.encode() for each in TOKENS])
    for seed in range(SEED_COUNT // 3):
        rng = random.Random(seed)
        schema = random_schema(rng, 0, ["#/definitions/d"])
        schema |= rng.choice([{}, {"type": "object"}, record("ab")])
        if rng.random() < 0.2:
            schema = {"type": "array", "uniqueItems": True, "items": schema}
        schema |= {
            "$schema": rng.choice(list(DRAFTS)),
            "definitions": {"d": random_schema(rng, 1, [])},
        }
        text = json.dumps(schema)
        if isinstance(engine.try_compile("json_schema", text), str):
            literal = engine.try_compile("json_schema", text, literal_schema=True)
            assert isinstance(literal, str), (seed, schema)
            continue
        is_valid = exact_validator(schema)
        for written in engine.walks(3, seed, [*'"]}:,1', *TOKENS]):
            assert is_valid(written), (seed, schema, written)


def random_record(rng, depth=0):
    """As generators write them. Every key that it names is one of a to f."""

    def value():
        inner = [random_record(rng, depth + 1)] if depth < 2 else []
        return rng.choice(
            [INTEGER, STRING, *inner, *({"type": "array", "items": i} for i in inner)]
        )

    def part():
        names = rng.sample("abcdef", rng.randint(1, 3))
        return {"properties": {name: value() for name in names}, "required": names[1:]}

    def dependent():
        names = rng.sample("abcdef", 2)
        return {names[0]: {"properties": dict.fromkeys(names, INTEGER), "required": names[1:]}}

    more = {
        "allOf": lambda: [part()],
        "anyOf": lambda: [part(), part()],
        "dependentSchemas": dependent,
        "maxProperties": lambda: 5,
    }
    chosen = rng.sample(list(more), rng.randint(0, 2 - depth))
    return {"type": "object", **part(), **{keyword: more[keyword]() for keyword in chosen}}


def keys_in(text):
    found = set()
    json.loads(text, object_pairs_hook=lambda pairs: found.update(dict(pairs)))
    return found


def test_random_records_get_no_undeclared_key(engine):
    walk_count = 0
    for seed in range(SEED_COUNT // 10):
        schema = random_record(random.Random(seed)) | {"$schema": list(DRAFTS)[-1]}
        if isinstance(answer := engine.try_compile("json_schema", json.dumps(schema)), str):
            assert "unsatisfiable" in answer, (seed, schema)
            continue
        is_valid = exact_validator(schema)
        for written in engine.walks(3, seed, '"{[:,1abcdefz'):
            assert is_valid(written), (seed, schema, written)
            assert keys_in(written) <= set("abcdef"), (seed, schema, written)
            walk_count += 1
    assert walk_count > SEED_COUNT / 10


def test_tokens_that_span_unique_items_get_other_keys_only_to_differ(engine):
    tokens = ['{"a":1}', '1,"', '1,"z', '},{"', '{},{"z', '1},{"a":1,"', "{},{}", '"a":', '":1']
    engine.use_tokens([each.encode() for each in [*'[]{}":,az12', *tokens]])
    items = {"type": "object", "properties": {"a": {"enum": [1, 2]}}}
    schema = {"$schema": DRAFT_7, "type": "array", "uniqueItems": True, "items": items}
    engine.compile("json_schema", json.dumps(schema | {"minItems": 4}))
    assert all(map(exact_validator(schema), engine.walks(60, 0, tokens)))
