"""Structural tags, each compared on all short texts with an equivalent regular expression."""

import json
import re

import pytest
from support.json_lines import DriverError


def constant(value):
    return {"type": "const_string", "value": value}


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def sequence(*elements):
    return {"type": "sequence", "elements": elements}


ANY = {"type": "any_text"}
DIGIT = {"type": "json_schema", "json_schema": {"const": 1}}
TAGS = [tag("<a", DIGIT, ">"), tag("<aa", ANY, ">")]
TAG = "(<a1>|<aa[^>]*>)"
TEXT = "((?!<a).)*"


def triggered(**options):
    return {"type": "triggered_tags", "triggers": ["<a"], "tags": TAGS, **options}


def separated(**options):
    tags = [tag("<", constant(""), ">"), tag("a", DIGIT, "")]
    return {"type": "tags_with_separator", "separator": "1", "tags": tags, **options}


FORMATS = {
    "triggered": (triggered(), f"({TEXT}{TAG})*{TEXT}"),
    "at least one": (triggered(at_least_one=True), f"({TAG}{TEXT})+"),
    "at most one": (triggered(stop_after_first=True), f"{TEXT}{TAG}?"),
    "exactly one": (triggered(at_least_one=True, stop_after_first=True), TAG),
    "excludes": (triggered(excludes=["11"]), f"((?!<a|11).|{TAG})*"),
    "separated": (separated(), "((<>|a1)(1(<>|a1))*)?"),
    "one of separated": (separated(at_least_one=True, stop_after_first=True), "<>|a1"),
    "several ends": (tag("<", ANY, ["aa", ">"]), "<(?:(?!aa)[^>]|a(?=aa$)(?<!aa))*(aa|>)"),
    "text before a constant": (sequence(ANY, constant("a"), ANY, constant("a")), ".*a.*a"),
    "bounded text": ({"type": "any_text", "max_chars": 3, "excludes": ["<"]}, "[^<]{0,3}"),
    "repeats": (
        sequence(
            {
                "type": "repeat",
                "min": 2,
                "max": -1,
                "content": {"type": "regex", "pattern": "^a|<>$"},
            },
            {"type": "optional", "content": DIGIT},
            {"type": "star", "content": {"type": "or", "elements": [constant(">"), constant("")]}},
            {"type": "plus", "content": constant("a")},
        ),
        "(a|<>){2,}1?>*a+",
    ),
    "a grammar": (
        sequence(DIGIT, {"type": "grammar", "grammar": 'root ::= "<" root ">" | x\nx ::= "a"'}),
        "1(a|<a>|<<a>>)",
    ),
    "dispatch": (
        {"type": "dispatch", "rules": [["<", DIGIT], ["aa", constant(">")]], "loop": False},
        "(a?[1>])*(a?(<1)?|aa>)",
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_allows_exactly_its_texts(engine, name):
    format_, pattern = FORMATS[name]
    engine.use_pieces("<>a1", 2)
    engine.compile("structural_tag", json.dumps({"type": "structural_tag", "format": format_}))
    texts = engine.all_texts("<>a1", 6)
    assert engine.sentences(texts) == {text for text in texts if re.fullmatch(pattern, text)}
    assert len(engine.walks(10, 0, [])) == 10


def test_structures_put_json_after_each_trigger(engine):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    structures = [{"begin": "<count>", "schema": schema, "end": "</count>"}]
    engine.compile("structural_tag", json.dumps({"triggers": ["<count"], "structures": structures}))
    accepted = ["", "é <coun", 'a<count>{"n": 1}</count><count>{"n":2}</count> b']
    rejected = ["<count", "<counter>", "<count>{}</count>", '<count>{"n": 1}']
    assert engine.sentences(accepted + rejected) == set(accepted)


@pytest.mark.parametrize(
    ("format_", "message"),
    [
        ({"type": "any_tokens"}, "#/format/type: expected a supported format"),
        (ANY | {"max_tokens": 5}, "#/format: max_tokens is not supported"),
        (sequence(DIGIT | {"style": "qwen_xml"}), "#/format/elements/0/style"),
        (triggered(triggers=["<b"]), "#/format/tags/0/begin: it must start with exactly one"),
        (
            tag("<", {"type": "json_schema", "json_schema": {"type": "x"}}, ">"),
            "#/format/content/json_schema",
        ),
        (tag("<", None, ">"), "#/format/content/type"),
        ({"type": "regex", "pattern": "a(?=b)"}, "lookaround"),
        ({"type": "or", "elements": []}, "unsatisfiable"),
    ],
)
def test_a_bad_format_is_refused_with_its_pointer(engine, format_, message):
    with pytest.raises(DriverError, match=re.escape(message)):
        engine.compile("structural_tag", json.dumps({"format": format_}))
