"""Judges outputs: how many fields are right, and how many tokens are values."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tokenizers import Tokenizer

# A string (a key, if a colon follows), or a number, true, false or null.
SCALAR = re.compile(r'"(?P<string>(?:[^"\\]|\\.)*)"?(?P<colon>\s*:)?|(?P<word>[\w.+-]+)')


def _value_positions(text: str) -> Iterator[int]:
    for scalar in SCALAR.finditer(text):
        if not scalar["colon"]:
            yield from range(*scalar.span("word" if scalar["word"] else "string"))


def value_token_count(tokenizer: Tokenizer, token_ids: list[int]) -> int:
    """Tokens that lie mostly within a JSON value: not in keys, quotes, punctuation or spacing."""
    pieces = [tokenizer.decode([token_id]) for token_id in token_ids]
    positions = set(_value_positions("".join(pieces)))
    count = start = 0
    for piece in pieces:
        count += 2 * len(positions.intersection(range(start, start + len(piece)))) > len(piece)
        start += len(piece)
    return count


def _is_same(expected: Any, actual: Any) -> bool:
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            _is_same(value, actual.get(key)) for key, value in expected.items()
        )
    if isinstance(expected, list):
        is_as_long = isinstance(actual, list) and len(actual) == len(expected)
        return is_as_long and all(map(_is_same, expected, actual))
    if isinstance(expected, str) and isinstance(actual, str):
        return expected.strip(" .").casefold() == actual.strip(" .").casefold()
    return bool(expected == actual)


def parse(text: str) -> Any:
    """None for a text that is not JSON, as one that the budget cut short."""
    try:
        return json.loads(text)
    except ValueError:
        return None


def right_field_count(expected: dict[str, Any], text: str) -> int:
    """Top-level fields that are equal, but for case and a final full stop."""
    actual = parse(text)
    return sum(_is_same({key: value}, actual) for key, value in expected.items())
