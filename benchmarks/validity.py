"""A real model under real schemas, with tight and loose budgets; `jsonschema` judges every output.

Exits with 1 if an output is invalid, passes its budget, cannot be judged or is missing.
"""

import argparse
import json
import random
import re
import subprocess
import sys
from collections import Counter

from benchmarks import data
from benchmarks.data import Row
from benchmarks.json_judge import make_judge
from benchmarks.options import add_data_option, make_parser, positive

PROMPT = "Write a realistic example as JSON."
# A longer schema is enforced but not shown, since reading it would take most of the time.
MAX_SHOWN_SCHEMA_BYTES = 1000
MAX_SHORTEST_TOKEN_COUNT = 1000
# Tokens beyond those of a short sentence, from and to.
SLACKS = {"tight": (0, 8), "loose": (100, 200)}


def generate(options: argparse.Namespace, requests: list[Row]) -> list[Row]:
    command = [str(options.build / "bin" / "lockstep"), "generate", "--model", options.model]
    batch = "".join(f"{json.dumps(request)}\n" for request in requests)
    result = subprocess.run(
        [*command, "--batch", "-"], input=batch.encode(), capture_output=True, check=False
    )
    replies = [json.loads(line) for line in result.stdout.splitlines()]
    if len(replies) != len(requests):
        sys.exit(f"lockstep ended with status {result.returncode}:\n{result.stderr.decode()}")
    return replies


def request_of(row: Row, max_tokens: int) -> Row:
    is_hidden = len(row["grammar"].encode()) > MAX_SHOWN_SCHEMA_BYTES
    request = {key: row[key] for key in ("id", "kind", "grammar")}
    # The judge knows only the standard, and a tight budget needs the forced ending.
    request |= {"literal_schema": True, "forced_end": True}
    return request | {"prompt": PROMPT, "hide_schema": is_hidden, "max_tokens": max_tokens}


def choose_schemas(options: argparse.Namespace, rng: random.Random) -> list[tuple[Row, int]]:
    """Each with the smallest budget that it is given, which the refusal of a budget of 1 names."""
    rows = [row for row in data.read_rows(options.data / data.SCHEMAS) if row.get("accept")]
    rows = rng.sample(rows, min(len(rows), 2 * options.sample))
    chosen: list[tuple[Row, int]] = []
    for row, reply in zip(
        rows, generate(options, [request_of(row, 1) for row in rows]), strict=True
    ):
        if len(chosen) == options.sample:
            break
        found = re.search(r"the constraint takes (\d+) tokens", reply.get("error", ""))
        if found and int(found[1]) <= MAX_SHORTEST_TOKEN_COUNT:
            chosen.append((row, int(found[1])))
        else:
            print(f"Passed over {row['id']}: {reply.get('error')}")
    if len(chosen) < options.sample:
        sys.exit(f"only {len(chosen)} schemas can be used")
    return chosen


def fault_of(request: Row, reply: Row) -> str | None:
    if "error" in reply:
        return str(reply["error"])
    if len(reply["token_ids"]) > request["max_tokens"]:
        return f"{len(reply['token_ids'])} tokens pass the budget"
    if reply["finish_reason"] not in ("stop", "forced_end"):
        return f"the finish reason is {reply['finish_reason']}"
    try:
        return make_judge(request["grammar"])(reply["text"])
    except Exception as error:  # Such as a pattern that Python cannot read.
        return f"jsonschema cannot judge it: {error!r}"


def main() -> None:
    parser = make_parser("validity", __doc__)
    add_data_option(parser)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--sample", type=positive, default=100, metavar="N", help="schemas")
    parser.add_argument("--seed", type=int, default=0, help="of the sample and the sampling")
    options = parser.parse_args()
    make_judge("true")  # Fails now if a format's library is missing.
    rng = random.Random(options.seed)
    schemas = choose_schemas(options, rng)

    lines, faults = [], []
    for name, slack in SLACKS.items():
        print(f"{len(schemas)} schemas with {name} budgets", file=sys.stderr)
        # Every other request takes the best token, and the rest are sampled.
        requests = [
            request_of(row, shortest + rng.randint(*slack))
            | {"temperature": index % 2, "seed": rng.getrandbits(32)}
            for index, (row, shortest) in enumerate(schemas)
        ]
        counts: Counter[str] = Counter()
        for request, reply in zip(requests, generate(options, requests), strict=True):
            counts[reply.get("finish_reason", "error")] += 1
            counts["tokens"] += len(reply.get("token_ids", []))
            counts["forced"] += reply.get("forced_token_count", 0)
            if fault := fault_of(request, reply):
                faults.append(f"- {request['id']}, {name}: {fault}\n  {reply.get('text')!r}")
            else:
                counts["valid"] += 1
        lines.append(
            f"| {name.title()}: {slack[0]} to {slack[1]} tokens to spare "
            f"| {counts['valid']} of {len(requests)} | {counts['stop']} | {counts['forced_end']} "
            f"| {counts['tokens']} | {counts['forced']} |"
        )
    print(f"\n## {options.model}\n")
    print("| Budget | Valid | Natural ends | Forced ends | Tokens | Forced tokens |")
    print("|---" * 6 + "|", *lines, "", *faults, sep="\n")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
