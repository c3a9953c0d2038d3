"""`%json[tagged]`, `%json[gemma]` and `%json[python]` against the same schemas in JSON."""

import ast
import json
import random
import re

import pytest
from support.schemas import SEED_COUNT, random_schema, random_value

WORDS = {"true": True, "false": False, "null": None}
PIECES = [
    *(b"<parameter=", b"\n</parameter>", b"</parameter", b"\n</", b">\n", b"</function>"),
    *(b"a=", b"a:", b"b>", b"None", b"True", b"ab'", b'a"', b"')", b"a b", b"aaaa"),
]


def start(notation, schema):
    return f"start: %json[{notation}] {json.dumps(schema)}"


def as_json(value):
    return json.dumps(value, ensure_ascii=False)


def as_python(arguments):
    return "(" + ", ".join(f"{key}={value!r}" for key, value in arguments.items()) + ")"


def as_tagged(arguments):
    texts = {
        key: value if isinstance(value, str) else as_json(value) for key, value in arguments.items()
    }
    return (
        ">\n"
        + "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in texts.items())
        + "</function>"
    )


def from_python(text):
    class JsonWords(ast.NodeTransformer):
        def visit_Name(self, node):
            return ast.Constant(WORDS[node.id])

    call = ast.parse(f"f{text}", mode="eval").body
    return {each.arg: ast.literal_eval(JsonWords().visit(each.value)) for each in call.keywords}


def of_two_arguments(seed):
    seeded = random.Random(seed)
    return {
        "type": "object",
        "properties": {key: random_schema(seeded, 1, []) for key in "ab"},
        "required": ["a"],
    }


@pytest.mark.parametrize(("notation", "write"), [("python", as_python), ("tagged", as_tagged)])
def test_a_notation_takes_the_values_that_json_takes(engine, notation, write):
    accepted_count = 0
    for seed in range(SEED_COUNT // 4):
        schema, seeded = of_two_arguments(seed), random.Random(seed)
        values = [
            {key: random_value(seeded) for key in seeded.choice(["a", "ba"])} for _ in range(40)
        ]
        # Without its quotes, such a string would be taken for something else.
        values = [
            each
            for each in values
            if not re.search(r'": "(-?\d|\[|\{|true|false|null)', as_json(each))
        ]
        if isinstance(engine.try_compile("lark", start("arguments", schema)), str):
            continue
        in_json = engine.sentences([as_json(each) for each in values])
        engine.compile("lark", start(notation, schema))
        in_notation = engine.sentences([write(each) for each in values])
        for each in values:
            is_valid = as_json(each) in in_json
            # Where a string may stand, any text is a value in the tagged notation.
            if is_valid or notation == "python":
                assert (write(each) in in_notation) == is_valid, (schema, each)
            accepted_count += is_valid
    assert accepted_count > SEED_COUNT // 4


@pytest.mark.parametrize("notation", ["python", "tagged", "gemma"])
def test_walks_meet_no_dead_end_and_the_caches_change_no_mask(engine, notation):
    engine.use_tokens([bytes([byte]) for byte in range(256)] + PIECES)
    favourites = [*"\"')]}\n", *(piece.decode() for piece in PIECES)]
    finished_count = 0
    for seed in range(SEED_COUNT // 4):
        schema = of_two_arguments(seed)
        if not isinstance(engine.try_compile("lark", start(notation, schema)), str):
            finished_count += len(engine.ask(walks=5, seed=seed, favourites=favourites)["texts"])
    assert finished_count > SEED_COUNT // 4


def test_python_reads_its_strings_and_words_as_the_schema_meant_them(engine):
    listed = ["it's", 'a "b"\n', "\\", True, None, [False, {"k": None}]]
    engine.compile(
        "lark", start("python", {"properties": {"a": {"enum": listed}}, "required": ["a"]})
    )
    read = [from_python(text)["a"] for text in engine.walks(200, 1, b"")]
    assert all(each in listed for each in read)
    assert all(each in read for each in listed)


def test_a_tagged_string_cannot_hold_its_tag_or_pass_for_another_type(engine):
    properties = {
        "a": {"type": ["string", "integer", "null"], "pattern": "^[^x]*$", "minLength": 5}
    }
    engine.compile("lark", start("tagged", {"properties": properties}))
    good = ["<b>\n</parameter\n", "12", "None", "true ", "1.5.2"]
    bad = ["a</parameter>b", "1.5e-7", "abc"]
    assert engine.sentences([as_tagged({"a": each}) for each in good + bad]) == {
        as_tagged({"a": each}) for each in good
    }
    impossible = {"properties": {"a": {"const": "</parameter>"}}, "required": ["a"]}
    assert "can write no arguments" in engine.try_compile("lark", start("tagged", impossible))
