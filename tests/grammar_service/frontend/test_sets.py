"""Sets of objects and tuples hold no item twice and lead to no dead end, however few exist."""

import itertools
import json
import random
import re

import idna
import jsonschema
import pytest
from support.schemas import INTEGER, SEED_COUNT, STRING, TOKENS

BOOLEAN = {"type": "boolean"}
SPANNING = ['":true', "true}", "1}", "1]", '},{"a":', "],[1", '"a"}', '"a":1}', 'a":1,"b":1}']


def random_finite(rng, depth):
    """A schema, and all its values."""
    kind = rng.choice(["scalar", "scalar", "object", "tuple", "set", "map", "union"])
    if depth == 0:
        kind = rng.choice(["object", "object", "tuple", "set", "map", "union"])
    if kind == "scalar" or depth == 2:
        return rng.choice(
            [
                (BOOLEAN, [True, False]),
                ({"const": "a"}, ["a"]),
                (INTEGER | {"minimum": 1, "maximum": 2}, [1, 2]),
                (STRING | {"pattern": "^[ab](?!.)", "maxLength": 1}, ["a", "b"]),
            ]
        )
    (first, firsts), (second, seconds) = (random_finite(rng, depth + 1) for _ in range(2))
    if kind == "union":
        return {"anyOf": [first, second]}, firsts + seconds
    if kind == "tuple":
        schema = {"type": "array", "prefixItems": [first, second], "items": False, "minItems": 1}
        return schema, [[a] for a in firsts] + [[a, b] for a in firsts for b in seconds]
    if kind == "set":
        schema = {"type": "array", "items": first, "uniqueItems": True, "maxItems": 2}
        pairs = [[a, b] for a in firsts for b in firsts if spell(a) != spell(b)]
        return schema, [[], *([a] for a in firsts), *pairs]
    if kind == "map":
        schema = {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "maxProperties": 1}
        values = [{}, *({key: a} for key in "ab" for a in firsts)]
        return schema | {"additionalProperties": first}, values
    required = rng.choice([[], ["a"], ["a", "b"]])
    schema = {"type": "object", "properties": {"a": first, "b": second}, "required": required}
    members = [
        [[(key, value)] for value in values] + [[]] * (key not in required)
        for key, values in [("a", firsts), ("b", seconds)]
    ]
    values = [dict(a + b) for a, b in itertools.product(*members)]
    return schema | {"additionalProperties": False}, values


def spell(value):
    return json.dumps(value, separators=(",", ":"))


@pytest.mark.parametrize(
    "options", [{}, {"literal_schema": True}, {"any_key_order": True}], ids=str
)
def test_a_set_takes_each_item_once_and_then_must_close(engine, options):
    tokens = [*TOKENS, *SPANNING]
    engine.use_tokens([bytes([byte]) for byte in range(256)] + [each.encode() for each in tokens])
    exhausted_count = 0
    for seed in range(SEED_COUNT // 16):
        rng = random.Random(seed)
        items, values = random_finite(rng, 0)
        texts = sorted(set(map(spell, values)))
        rng.shuffle(texts)
        schema = {"type": "array", "uniqueItems": True, "items": items}
        engine.compile("json_schema", json.dumps(schema), **options)
        for text in engine.walks(2, seed, [*"{}[]:,1", *tokens]):
            jsonschema.validate(json.loads(text), schema)
        # Just those beginnings of an item are allowed that an unwritten one has.
        written = texts[: rng.choice([len(texts) // 2, len(texts) - 1]) or 1][:40]
        start = "[" + ",".join(written) + ","
        left = texts[len(written) :]
        verdicts = engine.ask(verdicts=[start + text + "]" for text in texts])["verdicts"]
        assert verdicts == ["rejected"] * len(written) + ["complete"] * len(left), (seed, schema)
        is_prefix = engine.ask(verdicts=["[" + ",".join(texts[:40]) + ","])["verdicts"] == [
            "prefix"
        ]
        assert is_prefix == (len(texts) > 40), (seed, schema)
        exhausted_count += not is_prefix
        for text in written[:3] if left else []:
            for size in range(len(text)):
                if engine.ask(verdicts=[start + text[:size]])["verdicts"] == ["prefix"]:
                    masks = engine.ask(masks_after=list((start + text[:size]).encode()))
                    assert masks["cached"] == masks["advanced"] != [], (seed, schema, text[:size])
    assert exhausted_count > SEED_COUNT // 32


def test_items_are_compared_as_values(engine):
    item = {"properties": {"a": STRING, "b": {"type": "number"}}, "required": ["a", "b"]}
    engine.compile(
        "json_schema", json.dumps({"uniqueItems": True, "items": item}), any_key_order=True
    )
    others = ['{"b":1.0,"a":"\\u0078"}', '{"a":"x","b":10e-1}', '{"b":10,"a":"x"}']
    texts = [f'[{{"a":"x","b":1}},{other}]' for other in others]
    assert engine.sentences(texts) == {texts[2]}


def test_min_items_is_met_or_refused(engine):
    pair = {"type": "array", "items": BOOLEAN, "minItems": 2, "maxItems": 2}
    schema = {"type": "array", "uniqueItems": True, "items": pair}
    engine.compile("json_schema", json.dumps(schema | {"minItems": 4}))
    for text in engine.walks(5, 0, "[],"):
        assert len(set(map(tuple, json.loads(text)))) == 4
    assert "#/uniqueItems" in engine.try_compile(
        "json_schema", json.dumps(schema | {"minItems": 5})
    )


def test_min_items_opens_only_the_items_that_are_too_few(engine):
    def tagged(tag):
        return {
            "type": "object",
            "properties": {"k": {"const": tag}, "x": BOOLEAN},
            "required": ["k", "x"],
        }

    for count, is_open in [(4, False), (5, True)]:
        items = {
            "uniqueItems": True,
            "minItems": count,
            "items": {"anyOf": [tagged("a"), tagged("b")]},
        }
        engine.compile("json_schema", json.dumps({"properties": {"s": items}}))
        verdicts = engine.ask(verdicts=['{"s":[{"z', '{"z'])["verdicts"]
        assert verdicts == ["prefix" if is_open else "rejected", "rejected"]


@pytest.mark.parametrize("other", [{"type": "array", "uniqueItems": True}, {"type": "array"}, None])
def test_a_tagged_union_may_hold_a_set(engine, other):
    post = {"kind": {"const": "post"}, "tags": {"type": "array", "uniqueItems": True}}
    page = {"kind": {"const": "page"}} | ({"tags": other} if other else {})
    schema = {"oneOf": [{"type": "object", "properties": each} for each in (post, page)]}
    engine.compile("json_schema", json.dumps(schema))
    texts = [
        '{"kind":"post","tags":[1,2]}',
        '{"kind":"page"}',
        '{"kind":"post","tags":[1,1]}',
        "{}",
    ]
    assert engine.sentences(texts) == set(texts[:2])
    for text in engine.walks(30, 0, '"[]{}:,1'):
        jsonschema.validate(json.loads(text), schema)


FORMATS = {
    "regex": (
        re.compile,
        ["colou?r", r"^(\d{2,10}|[a-fA-F_-]+?)\.(?:x|(y))*$", r"(?!a)[^\]\s]{10,15}", ""],
        ["(", "a**", "[z-a]", "a{3,2}", "\\", "[]"],
        "()[]{}*+?|^$\\-,.019az",
    ),
    "idn-hostname": (
        idna.encode,
        ["münchen.de", "例え.テスト", "пример.рф", "실례.kr", "Example.COM"],
        ["-a.de", "ab--c", "Ü.de", "a..b", "a" * 64],
        ["é", "ß", "я", "例", "힣", "ー", "ż", "-", ".", "a", "1"],
    ),
    "idn-email": (
        lambda text: idna.encode(text.split("@")[1]),
        ["jörg@münchen.de", "用户@例子.中国", "a.b+c@example.com"],
        ["a", "a@", "a b@c.de", "a..b@c.de"],
        ["é", "例", "@", ".", "a"],
    ),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", FORMATS)
def test_a_format_that_is_not_regular_gets_a_valid_subset(engine, name):
    judge, valid, invalid, favourites = FORMATS[name]
    wide = [each.encode() for each in favourites if not each.isascii()]
    engine.use_tokens([bytes([byte]) for byte in range(256)] + wide)
    schema = json.dumps({"type": "string", "format": name})
    assert "#/format" in engine.try_compile("json_schema", schema, literal_schema=True)
    engine.compile("json_schema", schema)
    assert engine.sentences(list(map(json.dumps, valid + invalid))) == set(map(json.dumps, valid))
    for seed in range(60):
        answer = engine.ask(generate=seed + 1, seed=seed, favourites=[*favourites])
        judge(json.loads(bytes(answer["text"])))


def test_reading_version_1_leaves_out_what_it_left_out(engine):
    parts = [{"pattern": "(?<!ab)c"}, {"pattern": "[[:alpha:]]"}]
    parts += [{"uniqueItems": True, "items": {"maxItems": 1}}]
    schema = json.dumps({"prefixItems": parts})
    options = {"lenient": True, "literal_schema": True}
    assert len(engine.compile("json_schema", schema, reading_version=1, **options)["left_out"]) == 3
    assert "left_out" not in engine.compile("json_schema", schema, **options)
