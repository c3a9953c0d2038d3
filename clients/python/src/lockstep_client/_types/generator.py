"""Pydantic's generator of JSON Schemas, made to state what its validators ask besides.

A method for a kind of core schema that the installed Pydantic lacks is never called.
"""

import functools
import json
from collections.abc import Mapping
from typing import Any

from pydantic import PydanticInvalidForJsonSchema
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import SchemaValidator, core_schema

from lockstep_client._types import addresses, keys, numbers, times
from lockstep_client._types.formats import add_keywords, narrow_formats
from lockstep_client._types.numbers import Json
from lockstep_client._types.patterns import with_unicode_classes

_LIMIT_NAMES = {"ge", "gt", "le", "lt", "multiple_of", "max_digits", "decimal_places"}
_STRIPPED = r"^(?![\s\x85]|[\s\S]*[\s\x85]$)"
_BYTE_SIZE = r"^\d{1,15}(\.\d{1,6})? ?([KMGTP]i?)?B$"


def _late_limits(core: Mapping[str, Any]) -> dict[str, Any]:
    """Pydantic checks a limit on a union, or on a validated value, with a function of its own."""
    check = core["function"]["function"] if core["type"] == "function-after" else None
    if isinstance(check, functools.partial) and check.func.__module__.startswith("pydantic."):
        return {name: value for name, value in check.keywords.items() if name in _LIMIT_NAMES}
    return {}


def _with_limits(core: Any, limits: Mapping[str, Any]) -> Any:
    if isinstance(core, tuple):  # A union's choice with its label.
        return (_with_limits(core[0], limits), core[1])
    if core["type"] == "union":
        return {**core, "choices": [_with_limits(each, limits) for each in core["choices"]]}
    if core["type"] in ("nullable", "function-after", "function-before", "function-wrap"):
        return {**core, "schema": _with_limits(core["schema"], limits)}
    return {**core, **limits}


class ValidatingJsonSchema(GenerateJsonSchema):
    """Its schemas are meant for the server's default reading, and not for `literal_schema`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._core_configs: list[Mapping[str, Any]] = [{}]  # Of the models that are being read.
        self._core_definitions: dict[str, Any] = {}
        self._followed_refs: set[str] = set()

    def generate(self, schema: Any, mode: JsonSchemaMode = "validation") -> Json:
        narrowed: Json = narrow_formats(super().generate(schema, mode))
        return narrowed

    def generate_inner(self, schema: Any) -> Json:
        limits = _late_limits(schema)
        self._core_configs.append(schema.get("config") or self._core_configs[-1])
        try:
            result = super().generate_inner(_with_limits(schema, limits) if limits else schema)
        finally:
            self._core_configs.pop()
        for name in limits:
            result.pop(name, None)  # Pydantic writes it under a name that is no keyword.
        return result

    def _setting(self, core: Mapping[str, Any], name: str, config_name: str) -> Any:
        return core.get(name, self._core_configs[-1].get(config_name))

    def _resolved(self, schema: Json) -> Json:
        while "$ref" in schema:
            # A definition that is not yet written is that of a model, or is recursive.
            schema = self.get_schema_from_definitions(schema["$ref"]) or {"type": "object"}
        return schema

    def definitions_schema(self, schema: Any) -> Json:
        self._core_definitions |= {each["ref"]: each for each in schema["definitions"]}
        return super().definitions_schema(schema)

    def definition_ref_schema(self, schema: Any) -> Json:
        """A dictionary or a set looks into its enum, which Pydantic might define only later."""
        definition = self._core_definitions.get(ref := schema["schema_ref"])
        if definition and definition["type"] != "model" and ref not in self._followed_refs:
            self._followed_refs.add(ref)
            self.generate_inner(definition)
        return super().definition_ref_schema(schema)

    def float_schema(self, schema: Any) -> Json:
        is_finite = self._setting(schema, "allow_inf_nan", "allow_inf_nan") is False
        return numbers.float_schema(schema, is_finite=is_finite)

    def decimal_schema(self, schema: Any) -> Json:
        return numbers.decimal_schema(schema)

    def fraction_schema(self, schema: Any) -> Json:
        return numbers.fraction_schema(schema)

    def complex_schema(self, schema: Any) -> Json:
        return {"type": "string", "pattern": numbers.COMPLEX_PATTERN}

    def date_schema(self, schema: Any) -> Json:
        return times.date_schema(schema)

    def time_schema(self, schema: Any) -> Json:
        return times.time_schema(schema)

    datetime_schema = time_schema

    def timedelta_schema(self, schema: Any) -> Json:
        return times.duration_schema(schema)

    def url_schema(self, schema: Any) -> Json:
        return super().url_schema(schema) | {"pattern": addresses.url_pattern(schema)}

    multi_host_url_schema = url_schema

    def str_schema(self, schema: Any) -> Json:
        result = super().str_schema(schema)
        if "pattern" in result:
            result["pattern"] = with_unicode_classes(result["pattern"])
        for name, keyword in [("min_length", "minLength"), ("max_length", "maxLength")]:
            if length := self._setting(schema, name, f"str_{name}"):
                result[keyword] = length
        is_stripped = self._setting(schema, "strip_whitespace", "str_strip_whitespace")
        if is_stripped and result.keys() & {"minLength", "pattern"}:
            add_keywords(result, {"pattern": _STRIPPED})  # Those two apply to what is left.
        return result

    def bytes_schema(self, schema: Any) -> Json:
        result = super().bytes_schema(schema)
        encoding = self._core_configs[-1].get("val_json_bytes", "utf8")
        if encoding != "utf8":
            return {"type": "string", "format": "hex" if encoding == "hex" else "base64url"}
        if "maxLength" in result:  # It counts characters, and Pydantic counts bytes.
            result["pattern"] = r"^[\x00-\x7f]*$"
        return result | {"format": "binary"}

    def set_schema(self, schema: Any) -> Json:
        result = super().set_schema(schema)
        # An array or an object of any kind would not be hashable.
        result["items"] = result["items"] or {"type": ["string", "number", "boolean", "null"]}
        return result

    frozenset_schema = set_schema

    def _is_valid_key(self, key_schema: Any, text: str) -> bool:
        mapping = core_schema.dict_schema(key_schema)
        definitions = list(self._core_definitions.values())
        validator = SchemaValidator(core_schema.definitions_schema(mapping, definitions))
        try:
            validator.validate_json(json.dumps({text: None}))
        except ValueError:
            return False
        return True

    def dict_schema(self, schema: Any) -> Json:
        key_schema = schema.get("keys_schema", core_schema.any_schema())
        without_keys: Any = {**schema, "keys_schema": core_schema.any_schema()}
        result = super().dict_schema(without_keys)
        is_decimal = key_schema["type"] == "decimal"
        key = (numbers.decimal_as_string if is_decimal else self.generate_inner)(key_schema)
        is_valid = functools.partial(self._is_valid_key, key_schema)
        ways = keys.key_schemas(key, self._resolved, is_valid)
        if not ways:
            raise PydanticInvalidForJsonSchema(
                f"a dictionary's keys are {json.dumps(self._resolved(key))}, "
                "which Pydantic cannot read from the string that a key is in JSON"
            )
        if all(ways):
            result["propertyNames"] = ways[0] if len(ways) == 1 else {"anyOf": ways}
        return result

    ordered_dict_schema = counter_schema = frozendict_schema = dict_schema

    def union_schema(self, schema: Any) -> Json:
        if schema.get("custom_error_type") == "byte_size":
            text = {"type": "string", "pattern": _BYTE_SIZE}
            return {"anyOf": [{"type": "integer", "minimum": 0}, text]}
        return super().union_schema(schema)

    def tagged_union_schema(self, schema: Any) -> Json:
        """The validator needs the tag even if it has a default. With it, one branch can match."""
        result = super().tagged_union_schema(schema)
        if "discriminator" not in result:
            return result
        return {"anyOf": result["oneOf"], "required": [result["discriminator"]["propertyName"]]}

    def model_fields_schema(self, schema: Any) -> Json:
        result = super().model_fields_schema(schema)
        return keys.follow_aliases(result, schema["fields"], self._core_configs[-1])

    def typed_dict_schema(self, schema: Any) -> Json:
        result = super().typed_dict_schema(schema)
        return keys.follow_aliases(result, schema["fields"], self._core_configs[-1])

    def dataclass_args_schema(self, schema: Any) -> Json:
        result = super().dataclass_args_schema(schema)
        fields = {field["name"]: field for field in schema["fields"]}
        return keys.follow_aliases(result, fields, self._core_configs[-1])
