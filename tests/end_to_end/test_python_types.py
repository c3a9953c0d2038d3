"""Whatever the masks allow under a Python type passes Pydantic's validation."""

import ipaddress
import json
import random
import re

import numpy as np
import pydantic
import pytest
from lockstep_client._requests import schema_text
from lockstep_client._types import addresses, digits
from lockstep_client.matcher import GrammarClient
from lockstep_client.vocabulary import Vocabulary
from support.python_types import TYPES, draw_model

# The longer tokens lead a walk to the edges of what validators take.
WORDS = [
    ":60",
    "9" * 20,
    "0" * 20,
    "e308",
    "e-323",
    ".0",
    "::",
    "xn--",
    ".test",
    "é",
    "\x85",
    "://",
]
TOKENS = [*(bytes([byte]) for byte in range(256)), *map(str.encode, WORDS), b"<end>"]
END = len(TOKENS) - 1


@pytest.fixture(scope="module")
def masks(grammar_server):
    with GrammarClient(
        Vocabulary(TOKENS, [END]), grammar_server.address, timeout_seconds=60
    ) as client:
        yield client


def draw_weights(chance):
    """A walk's taste in tokens, so that some write long numbers and others end them at once."""
    weights = np.ones(len(TOKENS))
    weights[128:256] = 0.02
    weights[[*b"\\ \t\r\n"]] = chance.choice([0.02, 1])
    for group in [
        b'"',
        b"]}",
        b",",
        b"0",
        b"9",
        b"123456789",
        b".",
        b"-+",
        b":/@",
        range(256, END),
    ]:
        weights[[*group]] = chance.choice([0.3, 3, 30])
    return weights


def random_texts(client, kind, chance, walk_count, max_step_count):
    """Walks side by side. Those that have not ended by then take the service's shortest ending."""
    first = client.matcher(schema=kind)
    walks = [(first.fork(), [], draw_weights(chance)) for _ in range(walk_count)]
    texts = []
    for step in range(max_step_count + 1):
        is_last = step == max_step_count
        states = client.move([walk[:2] for walk in walks], endings=is_last)
        for (_, tokens, weights), state in zip(walks, states, strict=True):
            if is_last:
                tokens += [*state.ending, END]
            else:
                sums = np.cumsum(weights * state.allowed(len(TOKENS)))
                tokens.append(int(np.searchsorted(sums, chance.random() * sums[-1], "right")))
            if tokens[-1] == END:
                texts.append(b"".join(TOKENS[token] for token in tokens[:-1]))
        walks = [walk for walk in walks if walk[1][-1] != END]
    return texts


def assert_valid(kind, texts):
    adapter = pydantic.TypeAdapter(kind)
    for text in texts:
        try:
            adapter.validate_json(text)
        except pydantic.ValidationError as error:
            pytest.fail(f"{text.decode()}\n{error}\n{schema_text(kind, is_literal=False)}")


@pytest.mark.parametrize("name", TYPES)
def test_a_type_allows_its_ordinary_values_and_nothing_invalid(name, masks):
    kind, *ordinary = TYPES[name]
    matcher = masks.matcher(schema=kind)
    assert [text for text in ordinary if not matcher.fork().accept([*text.encode(), END])] == []
    walked = random_texts(masks, kind, random.Random(name), walk_count=16, max_step_count=48)
    assert_valid(kind, [*map(str.encode, ordinary), *walked])


@pytest.mark.parametrize("seed", range(24))
def test_every_output_under_a_drawn_model_is_valid(seed, masks):
    chance = random.Random(seed)
    model = draw_model(chance)
    assert_valid(model, random_texts(masks, model, chance, walk_count=6, max_step_count=160))


def test_the_literal_reading_gets_pydantics_own_schema():
    kind = TYPES["typed dict"][0]
    own = pydantic.TypeAdapter(kind).json_schema()
    assert json.loads(schema_text(kind, is_literal=True)) == own


def test_a_range_of_integers_matches_exactly_its_members():
    ends = [-120, -100, -11, -1, 0, 1, 9, 10, 19, 99, 100, 101, 255, 999, 1000, 1099]
    numbers = range(-130, 1111)
    texts = "\n".join([*map(str, numbers), "-0", "01", "-01"])
    for low in [None, *ends]:
        for high in [None, *ends]:
            found = re.finditer(f"^{digits.integers(low, high)}$", texts, re.MULTILINE)
            assert [match[0] for match in found] == [
                str(n) for n in numbers if (low is None or low <= n) and (high is None or n <= high)
            ]


def test_a_limit_refuses_exactly_the_texts_past_it():
    texts = [f"{hour:02}:{minute:02}" for hour in (0, 9, 10, 19, 99) for minute in (0, 1, 19, 99)]
    for limit in texts:
        for text in texts:
            assert bool(re.match(digits.not_past(limit, is_upper=True), text)) == (text <= limit)
            assert bool(re.match(digits.not_past(limit, is_upper=False), text)) == (text >= limit)


@pytest.mark.parametrize(
    ("kind", "pattern", "size_bits", "exact_size_bits"),
    [
        (ipaddress.IPv4Address, addresses.IPV4_NETWORK, 32, 32),
        (ipaddress.IPv6Address, addresses.IPV6_NETWORK, 128, 64),
    ],
    ids=["IPv4", "IPv6"],
)
def test_a_network_has_no_bit_after_its_prefix(kind, pattern, size_bits, exact_size_bits):
    chance = random.Random(0)
    for used_count in [*range(size_bits + 1)] * 4:
        bits = chance.getrandbits(used_count) | min(used_count, 1)
        address = kind(bits << (size_bits - used_count))
        for prefix in range(size_bits + 1):
            is_allowed = bool(re.match(pattern, f"{address}/{prefix}"))
            if prefix < used_count or used_count <= exact_size_bits:
                assert is_allowed == (prefix >= used_count), f"{address}/{prefix}"
