"""The keys of objects: those of typed dictionaries, and the aliases of fields."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import PydanticInvalidForJsonSchema

from lockstep_client._types.digits import integers
from lockstep_client._types.numbers import Json, decimal_as_string

_BOUND_NAMES = {
    "minimum": "ge",
    "exclusiveMinimum": "gt",
    "maximum": "le",
    "exclusiveMaximum": "lt",
}


def _integer_key(schema: Json) -> Json:
    lows = [math.ceil(schema[k]) for k in ["minimum"] if k in schema]
    lows += [math.floor(schema[k]) + 1 for k in ["exclusiveMinimum"] if k in schema]
    highs = [math.floor(schema[k]) for k in ["maximum"] if k in schema]
    highs += [math.ceil(schema[k]) - 1 for k in ["exclusiveMaximum"] if k in schema]
    return {"pattern": f"^{integers(max(lows, default=None), min(highs, default=None))}$"}


def key_schemas(
    schema: Json, resolve: Callable[[Json], Json], is_valid_key: Callable[[str], bool]
) -> list[Json]:
    """The ways to write a value of `schema` as a key, which is always a string."""
    schema = resolve(schema)
    if "anyOf" in schema and "type" not in schema:
        return [key for each in schema["anyOf"] for key in key_schemas(each, resolve, is_valid_key)]
    if "enum" in schema or "const" in schema:
        # Pydantic reads "1" as a member of an IntEnum, but not as Literal[1].
        texts = [
            value if isinstance(value, str) else json.dumps(value)
            for value in schema.get("enum", [schema.get("const")])
            if isinstance(value, str) or is_valid_key(json.dumps(value))
        ]
        return [{"enum": texts}] if texts else []
    match schema.get("type"):
        case "string" | None:
            return [{k: v for k, v in schema.items() if k not in ("type", "title")}]
        case "boolean":
            return [{"enum": ["true", "false"]}]
        case "integer":
            return [_integer_key(schema)]
        case "number":
            bounds = {name: schema.get(keyword) for keyword, name in _BOUND_NAMES.items()}
            return [{"pattern": decimal_as_string(bounds)["pattern"]}]
    return []


def _alias_paths(field: Mapping[str, Any]) -> list[list[str | int]]:
    alias = field.get("validation_alias")
    if not alias:
        return []
    if isinstance(alias, str):
        return [[alias]]
    return list(alias) if isinstance(alias[0], list) else [alias]


def _put(parent: Json, path: list[str | int], value: Json, is_required: bool) -> None:
    step, *rest = path
    if isinstance(step, str):
        parent["type"] = "object"
        child = parent.setdefault("properties", {}).setdefault(step, {})
        if is_required and step not in parent.setdefault("required", []):
            parent["required"].append(step)
    elif step >= 0:
        parent["type"] = "array"
        items = parent.setdefault("prefixItems", [])
        items += [{} for _ in range(len(items), step + 1)]
        child, parent["maxItems"] = items[step], len(items)
        if is_required or "minItems" not in parent:
            parent["minItems"] = max(parent.get("minItems", 0), step + 1)
    else:
        raise PydanticInvalidForJsonSchema(f"an alias has the index {step}, but needs 0 or more")
    if rest:
        if isinstance(rest[0], str):
            child["minProperties"] = 1  # Pydantic takes one that holds no field for an extra key.
        _put(child, rest, value, is_required)
    else:
        child.update(value)


def follow_aliases(schema: Json, fields: Mapping[str, Any], config: Mapping[str, Any]) -> Json:
    """Moves each property to where the validator looks for it, as into an `AliasPath`."""
    moves: dict[str, list[str | int]] = {}
    for name, field in fields.items():
        paths = _alias_paths(field)
        keys = [str(path[0]) for path in paths if len(path) == 1]
        shown = next((key for key in [*keys, name] if key in schema["properties"]), None)
        if not config.get("validate_by_alias", True):
            paths = []
        elif config.get("populate_by_name") or config.get("validate_by_name"):
            paths = [*paths, [name]]
        if shown is not None and [shown] not in (paths or [[name]]):
            moves[shown] = paths[0] if paths else [name]
    if not moves:
        return schema
    moved: Json = {k: v for k, v in schema.items() if k != "required"} | {"properties": {}}
    for key, value in schema["properties"].items():
        _put(moved, moves.get(key, [key]), value, key in schema.get("required", []))
    return moved
