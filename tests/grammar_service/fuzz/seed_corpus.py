"""Writes the fuzzer's first inputs, in the form that exercise.h reads, into a folder."""

import json
import random
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(TESTS))

from support.schemas import random_schema  # noqa: E402

KINDS = {"json_schema": "0", "lark": "1", "gbnf": "2", "regex": "3"}
FORMATS = ["date-time", "email", "hostname", "uri", "uuid"]


def main():
    rows = map(json.loads, (TESTS / "cli" / "known-faults.jsonl").read_text().splitlines())
    inputs = [f"{KINDS[row['kind']]}{row['grammar']}\0{row['accept'][0]}" for row in rows]
    schemas = [random_schema(random.Random(seed), 1, []) for seed in range(200)]
    schemas += [{"format": name, "$id": "a", "items": {"$ref": "a#"}} for name in FORMATS]
    inputs += [f'0{json.dumps(schema)}\0[{{"a":1}},"ab",2]' for schema in schemas]
    inputs += [
        f'1start: %json[arguments, lenient] {json.dumps(each)}\0{{"a":1}}' for each in schemas[:50]
    ]
    for number, text in enumerate(inputs):
        (Path(sys.argv[1]) / f"seed-{number}").write_bytes(text.encode())


if __name__ == "__main__":
    main()
