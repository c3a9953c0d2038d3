"""The two forms of the extraction workload's schemas."""

from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]


def _with_objects(value: Any, change: Callable[[Schema], Schema]) -> Any:
    if isinstance(value, list):
        return [_with_objects(item, change) for item in value]
    if not isinstance(value, dict):
        return value
    inner = {key: _with_objects(item, change) for key, item in value.items()}
    return change(inner) if inner.get("type") == "object" and "properties" in inner else inner


def closed(schema: Schema) -> Any:
    """As a strict mode wants it: no object takes other keys."""
    return _with_objects(schema, lambda each: {"additionalProperties": False} | each)


def as_pydantic_writes(schema: Schema, name: str) -> Any:
    """Objects say nothing about other keys, fields have titles, and keywords are sorted."""

    def titled(field: Schema, key: str) -> Schema:
        title = {} if "$ref" in field else {"title": key.replace("_", " ").title()}
        return dict(sorted((title | field).items()))

    def opened(each: Schema) -> Schema:
        fields = {key: titled(field, key) for key, field in each["properties"].items()}
        return {k: v for k, v in each.items() if k != "additionalProperties"} | {
            "properties": fields
        }

    return titled(_with_objects(schema, opened), name)
