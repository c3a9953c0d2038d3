"""Pydantic names many types by a `format` of its own, which no validator knows.

Those formats are what its versions have in common, so they are narrowed in the finished schema.
"""

from typing import Any

from lockstep_client._types import addresses
from lockstep_client._types.numbers import FRACTION_PATTERN, Json


def _base64(letter: str) -> Json:
    last = f"{letter}([AQgw]=|{letter}[AEIMQUYcgkosw048])="  # Its unused bits are 0.
    return {"pattern": f"^({letter}{{4}})*({last})?$"}


def _either_pattern(*patterns: str) -> Json:
    return {"anyOf": [{"pattern": pattern} for pattern in patterns]}


_BY_FORMAT: dict[str, Json] = {
    **{
        f"uuid{version}": {"format": "uuid", "pattern": f"^.{{14}}{version}.{{4}}[89ABab]"}
        for version in range(1, 9)
    },
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
    "ipv4interface": {"pattern": addresses.IPV4_INTERFACE},
    "ipv6interface": {"pattern": addresses.IPV6_INTERFACE},
    "ipvanyinterface": _either_pattern(addresses.IPV4_INTERFACE, addresses.IPV6_INTERFACE),
    "ipv4network": {"pattern": addresses.IPV4_NETWORK},
    "ipv6network": {"pattern": addresses.IPV6_NETWORK},
    "ipvanynetwork": _either_pattern(addresses.IPV4_NETWORK, addresses.IPV6_NETWORK),
    "email": {"pattern": addresses.EMAIL, "maxLength": 254},
    "name-email": {"pattern": addresses.NAME_AND_EMAIL, "maxLength": 254},
    "fraction": {"pattern": FRACTION_PATTERN},
    "base64": _base64(r"[A-Za-z\d+/]"),
    "base64url": _base64(r"[\w-]"),
    "hex": {"pattern": r"^([\dA-Fa-f]{2})*$"},
}


def add_keywords(schema: Json, keywords: Json) -> None:
    """Both hold where the schema has a keyword already."""
    for name, value in keywords.items():
        if schema.setdefault(name, value) != value:
            schema["allOf"] = [*schema.get("allOf", []), {name: value}]


def narrow_formats(schema: Any) -> Any:
    """A copy, in which each of Pydantic's formats has the keywords that enforce it."""
    if isinstance(schema, list):
        return [narrow_formats(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for name in copy.keys() & {"$defs", "properties", "patternProperties"}:
        copy[name] = {key: narrow_formats(each) for key, each in copy[name].items()}
    for name in copy.keys() & {
        *("allOf", "anyOf", "oneOf", "items", "prefixItems"),
        *("additionalProperties", "propertyNames"),
    }:
        copy[name] = narrow_formats(copy[name])
    if keywords := _BY_FORMAT.get(str(copy.get("format"))):
        copy["format"] = keywords.get("format", copy["format"])
        add_keywords(copy, keywords)
    return copy
