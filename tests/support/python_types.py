"""The common Python types, each with ordinary values in JSON, and models drawn from them."""

import collections
import dataclasses
import datetime as dt
import enum
import ipaddress as ip
import random
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

import pydantic as p
from typing_extensions import TypedDict

ZONE = dt.timezone(dt.timedelta(hours=5, minutes=30))
UUID4 = '"3f2b8c1e-9d4a-4b7f-a1c2-0123456789AB"'


def limited(kind: Any, **limits: Any) -> Any:
    return Annotated[kind, p.Field(**limits)]


Money = limited(Decimal, max_digits=6, decimal_places=2, gt=0)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 20


class Point(NamedTuple):
    x: int
    at: dt.time


@dataclasses.dataclass(frozen=True)
class Price:
    amount: Decimal


class Stay(TypedDict):
    start: p.NaiveDatetime
    length: NotRequired[dt.timedelta]


class Post(p.BaseModel):
    kind: Literal["post"] = "post"
    tags: set[str]


class Page(p.BaseModel):
    kind: Literal["page"] = "page"
    tags: set[str]


class Tree(p.BaseModel):
    by_level: dict[Level, "Tree"] = {}
    levels: set[Level] = set()


class Aliased(p.BaseModel, extra="forbid"):
    plain: int = p.Field(alias="Plain Name")
    either: bool = p.Field(validation_alias=p.AliasChoices(p.AliasPath("a", "b"), "other"))
    second: bool = p.Field(validation_alias=p.AliasPath("list", 1))
    city: Colour = p.Field(Colour.RED, validation_alias=p.AliasPath("address", "city"))


class Configured(p.BaseModel, str_strip_whitespace=True, str_min_length=2, allow_inf_nan=False):
    text: str
    size: float


class Strict(p.BaseModel, strict=True):
    count: int
    amount: Decimal
    at: dt.datetime
    by_id: dict[int, dt.timedelta]


class Encoded(p.BaseModel):
    model_config = p.ConfigDict(val_json_bytes="base64")

    data: bytes


# A row is a type, then texts that its schema must allow.
SCALARS: dict[str, tuple[Any, ...]] = {
    "int": (int, "-12"),
    "stepped int": (limited(int, gt=-7, multiple_of=3), "-6", "300"),
    "literal": (Literal[1, "a", None], "1", "null"),
    "enum": (Colour, '"red"'),
    "int enum": (Level, "20"),
    "bool": (bool, "true"),
    "float": (float, "1.5e300"),
    "finite float": (p.FiniteFloat, "6.02e23", "-3"),
    "open float": (limited(float, gt=0, lt=1), "0.999", "1e-9"),
    "float above": (limited(float, gt=0.1, le=2.5), "0.11", "2.5"),
    "stepped float": (limited(float, ge=0, lt=1000, multiple_of=0.1), "0.3", "999.9"),
    "bounded union": (limited(int | float, gt=2), "3", "2.5"),
    "validated int": (Annotated[int, p.AfterValidator(int), p.Field(le=5)], "5"),
    "decimal": (Decimal, '"12345678901234567890.123456789"', '"-1.10"'),
    "money": (Money, '"1234.56"', '"7"'),
    "decimal digits": (limited(Decimal, max_digits=3), '"0.125"', '"-12.5"', '"999"'),
    "decimal places": (limited(Decimal, decimal_places=0, le=0), '"-40"', '"0"'),
    "decimal share": (limited(Decimal, max_digits=2, decimal_places=2), '"0.05"', '"0.0"'),
    "small share": (limited(Decimal, max_digits=2, decimal_places=2, le=0.5), "0.5", '"0.0"'),
    "percent": (limited(Decimal, decimal_places=2, ge=0, lt=100), "99.99", "0"),
    "decimal above": (limited(Decimal, gt=Decimal("0.1")), "0.11", "4500"),
    "bounded digits": (limited(Decimal, max_digits=3, gt=Decimal("-1.5")), "0.125", "12.5", "999"),
    "stepped decimal": (limited(Decimal, multiple_of=Decimal("0.05")), "19.95"),
    "validated decimal": (
        Annotated[Decimal, p.AfterValidator(abs), p.Field(max_digits=4, decimal_places=1)],
        '"123.4"',
    ),
    "fraction": (Fraction, '"-1/3"', '"0.5"'),
    "bounded fraction": (limited(Fraction, gt=Fraction(1, 3), le=Fraction(2, 3)), "0.5"),
    "complex": (complex, '"1.5-2j"', '"3j"', '"4"'),
    "str": (limited(str, max_length=8), '"é\\n"'),
    "stripped str": (p.constr(strip_whitespace=True, min_length=2, max_length=5), '"a b"'),
    "word": (p.constr(pattern=r"^\w[\w-]{0,9}$"), '"José-2"'),
    "negated classes": (p.constr(pattern=r"^\D\S\W[^\w\s]$"), '"aé !"'),
    "patterned str": (p.constr(strip_whitespace=True, pattern="^[a ]{2}$"), '"aa"'),
    "bytes": (p.conbytes(min_length=1, max_length=3), '"abc"'),
    "base64": (p.Base64Bytes, '"aGk="', '"aGVsbG8h"'),
    "path": (Path, '"/tmp/a b"'),
    "secret": (p.SecretStr, '"x"'),
    "byte size": (p.ByteSize, '"1.5 GiB"', "1024"),
    "uuid": (uuid.UUID, UUID4),
    "uuid1": (p.UUID1, '"a8098c1a-f86e-11da-bd1a-00112444be1e"'),
    "uuid4": (p.UUID4, UUID4),
    "date": (dt.date, '"2024-02-29"'),
    "bounded date": (
        limited(dt.date, gt=dt.date(1999, 12, 31), le=dt.date(2024, 3, 9)),
        *('"2000-01-01"', '"2024-03-09"'),
    ),
    "time": (dt.time, '"09:30"', '"23:59:59.123456"', '"09:30:00Z"', '"09:30:00-05:00"'),
    "bounded time": (
        limited(dt.time, gt=dt.time(9), lt=dt.time(9, 2)),
        *('"09:00:01"', '"09:01"', '"09:01:59"'),
    ),
    "datetime": (dt.datetime, '"2024-11-02T18:20"', '"2024-11-02T18:20:31+01:00"'),
    "naive": (p.NaiveDatetime, '"2024-11-02T18:20:31"'),
    "aware": (p.AwareDatetime, '"2024-11-02T18:20:31Z"', '"2024-11-02T18:20:31.5-08:00"'),
    "bounded datetime": (
        limited(
            dt.datetime,
            ge=dt.datetime(2020, 1, 1, 12, tzinfo=ZONE),
            le=dt.datetime(2020, 1, 9, tzinfo=dt.UTC),
        ),
        *('"2020-01-01T12:00:00+05:30"', '"2020-01-05T00:00:00-08:00"', '"2020-01-09T00:00"'),
    ),
    "timedelta": (dt.timedelta, '"PT1H5S"', '"-P1DT0.5S"', '"P2W"', '"PT604800S"'),
    "positive timedelta": (limited(dt.timedelta, gt=dt.timedelta(0)), '"PT90M"'),
    "ipv4": (ip.IPv4Address, '"10.0.0.1"'),
    "ipv6": (ip.IPv6Address, '"::ffff:10.0.0.1"'),
    "ip": (p.IPvAnyAddress, '"10.0.0.1"', '"::1"'),
    "ipv4 interface": (ip.IPv4Interface, '"192.168.1.7/24"'),
    "ipv6 interface": (ip.IPv6Interface, '"fe80::1/64"'),
    "interface": (p.IPvAnyInterface, '"192.168.1.7"', '"1:2:3:4:5:6:7:8/128"'),
    "ipv4 network": (ip.IPv4Network, '"172.16.0.0/12"', '"0.0.0.0/0"', '"10.1.2.64/26"'),
    "ipv6 network": (ip.IPv6Network, '"2001:db8::/32"', '"fe80::/10"', '"::1/128"'),
    "network": (p.IPvAnyNetwork, '"10.0.0.0/8"', '"::/0"'),
    "http url": (p.HttpUrl, '"https://example.com/a?b=c#d"', '"http://10.0.0.1:8080"'),
    "url": (p.AnyUrl, '"s3://bucket/key"', '"mailto:a@example.com"', '"file:///etc/hosts"'),
    "file url": (p.FileUrl, '"file:///tmp/a"'),
    "dsn": (p.PostgresDsn, '"postgresql+asyncpg://me:pw@db:5432/shop"'),
    "email": (p.EmailStr, '"maria.lopez+x@mail.example.com"'),
    "name and email": (p.NameEmail, '"María Lopez <maria@example.com>"', '"a@example.com"'),
}

COMPOUNDS: dict[str, tuple[Any, ...]] = {
    "int keys": (dict[int, bool], '{"-3":true,"0":false}'),
    "bounded keys": (dict[limited(int, ge=1, le=12), bool], '{"1":true,"12":true}'),
    "float keys": (dict[p.PositiveFloat, bool], '{"0.5":true}'),
    "decimal keys": (dict[Money, bool], '{"9.99":true}'),
    "bool keys": (dict[bool, int], '{"true":1}'),
    "enum keys": (dict[Colour, int], '{"blue":1}'),
    "int enum keys": (dict[Level, int], '{"20":1}'),
    "literal keys": (dict[Literal["a", "b", 3], int], '{"b":1}'),
    "uuid keys": (dict[p.UUID4, bool], f"{{{UUID4}:true}}"),
    "date keys": (dict[dt.date, bool], '{"2024-02-29":true}'),
    "union keys": (dict[int | dt.time | None, bool], '{"7":true,"09:30":true}'),
    "patterned keys": (dict[p.constr(pattern="^x_", max_length=4), int], '{"x_1":1}'),
    "counter": (collections.Counter[int], '{"1":2}'),
    "ordered dict": (collections.OrderedDict[bool, Decimal], '{"false":"1.5"}'),
    "set": (p.conset(Colour, min_length=2), '["red","blue"]'),
    "set of anything": (set, '[1,"a"]'),
    "set of tuples": (frozenset[tuple[int, bool]], "[[1,true]]"),
    "set of objects": (set[Price], '[{"amount":"1"}]'),
    "tuple": (tuple[p.UUID4, Level], f"[{UUID4},1]"),
    "long tuple": (tuple[dt.time, ...], '["09:30","10:00"]'),
    "named tuple": (Point, '[1,"09:30"]'),
    "typed dict": (Stay, '{"start":"2024-11-02T18:20"}'),
    "tagged union": (limited(Post | Page, discriminator="kind"), '{"kind":"page","tags":["a"]}'),
    "recursive": (Tree, '{"by_level":{"1":{}}}'),
    "aliases": (Aliased, '{"Plain Name":1,"other":true,"list":[0,true],"address":{"city":"red"}}'),
    "configured": (Configured, '{"text":"ab","size":1}'),
    "strict": (Strict, '{"count":1,"amount":"1","at":"2024-11-02T18:20","by_id":{"1":"P1D"}}'),
    "encoded": (Encoded, '{"data":"aGk="}'),
}

TYPES = SCALARS | COMPOUNDS
_KEYS = ["int", "enum", "int enum", "bool", "uuid4", "date", "naive", "money", "ipv4", "str"]


def _draw_type(chance: random.Random, depth: int) -> Any:
    if depth == 0 or chance.random() < 0.4:
        return chance.choice(list(TYPES.values()))[0]
    first, second = (_draw_type(chance, depth - 1) for _ in range(2))
    return chance.choice(
        [
            lambda: first | None,
            lambda: first | second,
            lambda: list[first],
            lambda: tuple[first, second],
            lambda: set[chance.choice([SCALARS[name][0] for name in _KEYS])],
            lambda: dict[SCALARS[chance.choice(_KEYS)][0], first],
            lambda: draw_model(chance, depth - 1),
        ]
    )()


def draw_model(chance: random.Random, depth: int = 2) -> type[p.BaseModel]:
    fields: dict[str, Any] = {}
    for index in range(chance.randint(1, 4)):
        alias = chance.choice([None, f"Field {index}"])
        field = p.Field(chance.choice([..., None]), alias=alias)
        fields[f"field_{index}"] = (_draw_type(chance, depth), field)
    config = p.ConfigDict(extra=chance.choice(["ignore", "forbid", "allow"]))
    return p.create_model(f"Model{chance.getrandbits(32)}", __config__=config, **fields)
