"""Random schemas hold the values that `jsonschema` says they hold."""

import itertools
import json
import random

import pytest
from support.schemas import DRAFTS, SEED_COUNT, TOKENS, exact_validator, random_schema, random_value


def reorderings(value):
    if isinstance(value, list):
        return map(list, itertools.product(*map(reorderings, value)))
    if not isinstance(value, dict):
        return [value]
    return (
        dict(zip(keys, members, strict=True))
        for keys in itertools.permutations(value)
        for members in itertools.product(*(reorderings(value[key]) for key in keys))
    )


def spell(value, rng):
    separators = rng.choice([(",", ":"), (", ", ": ")])
    return json.dumps(
        value, ensure_ascii=False, separators=separators, indent=rng.choice([None, 1])
    )


@pytest.mark.parametrize("any_key_order", [False, True])
def test_random_schemas_hold_what_jsonschema_says(engine, any_key_order):
    engine.use_tokens([bytes([byte]) for byte in range(256)] + [each.encode() for each in TOKENS])
    unsatisfiable_count = refused_count = valid_count = 0
    for seed in range(any_key_order, SEED_COUNT, 2):
        rng = random.Random(seed)
        schema = random_schema(rng, 0, ["#/definitions/d"])
        schema |= {
            "$schema": rng.choice(list(DRAFTS)),
            "definitions": {"d": random_schema(rng, 1, [])},
        }
        is_valid = exact_validator(schema)
        values = [random_value(rng) for _ in range(40)]
        answer = engine.try_compile(
            "json_schema", json.dumps(schema), any_key_order=any_key_order, literal_schema=True
        )
        if isinstance(answer, str) and "lenient" in answer:
            refused_count += 1
            continue
        if isinstance(answer, str):
            assert "unsatisfiable" in answer, (seed, schema)
            assert not any(is_valid(json.dumps(value)) for value in values), (seed, schema)
            unsatisfiable_count += 1
            continue
        for text in engine.walks(4, seed, [*'"]}:,1', *TOKENS]):
            assert is_valid(text), (seed, schema, text)
        for value in values:
            orders = [value] if any_key_order else list(itertools.islice(reorderings(value), 300))
            if len(orders) < 300:
                is_sentence = bool(engine.sentences([spell(each, rng) for each in orders]))
                assert is_sentence == is_valid(json.dumps(value)), (seed, schema, value)
                valid_count += is_sentence
    assert unsatisfiable_count > 3
    assert refused_count < SEED_COUNT / 40
    assert valid_count > 2000
