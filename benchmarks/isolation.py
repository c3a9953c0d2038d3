"""What a request's masks cost beside costly neighbours, in long outputs, on two threads and under
counted repeats. All with o200k and the default limits."""

import argparse
import contextlib
import json
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median
from threading import Event
from typing import Any

from benchmarks import data, services
from benchmarks.check_batch import check
from benchmarks.options import add_data_option, make_parser, positive
from benchmarks.timings import percentile
from benchmarks.verdicts import print_table, verdict

PARTS = ["neighbours", "length", "threads", "patterns"]
WAIT_TARGET_MS = 50
GROWTH_TARGET = 15
SCALING_TARGET = 1.7
PATTERN_TARGET_MS = 1

LINE = "Rivers carry silt from the hills. Towns grow where they slow down, and so on"
PATTERNS = {
    r".{0,50}fox.{0,50}": "Down by the old mill the quick brown fox jumps over the lazy dog, twice",
    r".{1,200}\. .{1,200}": " ".join([LINE] * 3),
    r"(.{1,80}\n?){1,40}": "\n".join([LINE] * 30),
}


def flags(count: int, **keywords: Any) -> dict[str, Any]:
    return {"properties": {f"p{i}": {"type": "boolean"} for i in range(count)}, **keywords}


def as_grammar(schema: dict[str, Any]) -> dict[str, str]:
    return {"json_schema": json.dumps(schema)}


# Each with the text that its sessions follow.
NEIGHBOURS = {
    "None": None,
    "Lines of limited length": ({"regex": r"(.{1,80}\n?){1,40}"}, "\n".join([LINE] * 30)),
    "A count of words in any script": (
        {"regex": r"(\b\w+\b\W*){10,200}"},
        " ".join([LINE] * 10),
    ),
    "5,000 optional keys": (
        as_grammar(flags(5000)),
        json.dumps({f"p{i}": True for i in range(0, 5000, 25)}),
    ),
    "Endings of 2,000 unique strings": (
        as_grammar({"minItems": 2000, "uniqueItems": True, "items": {"type": "string"}}),
        json.dumps([f"item {i}" for i in range(2000)]),
    ),
    "An ambiguous grammar": ({"lark": 'start: start start | start "+" | "1"'}, "1+" * 3000),
}


class Client:
    """A stream to a service that has the vocabulary."""

    def __init__(self, channel: Any, vocabulary: data.Vocabulary, vocabulary_hash: str) -> None:
        self.stream = services.SessionStream(channel)
        self._vocabulary = vocabulary
        self._vocabulary_hash = vocabulary_hash

    def follow(
        self, grammar: dict[str, Any], text: str, want: dict[str, bool], count: int = 1
    ) -> Iterator[float]:
        """In so many sessions at once. Yields the milliseconds of the open and of each token."""
        opening: dict[str, Any] = {
            "open": {"vocabulary_hash": self._vocabulary_hash, "grammar": grammar}
        }
        tokens = enumerate(self._vocabulary.encode(text))
        advances: list[dict[str, Any]] = [
            {"advance": {"position": i, "token_ids": [token]}} for i, token in tokens
        ]
        for operation in [opening, *advances]:
            batch = [operation | {"session_id": i, "want": want} for i in range(count)]
            start = time.perf_counter()
            for result in self.stream.call_all(batch):
                if result.HasField("error"):
                    raise SystemExit(f"{str(grammar)[:80]}: {result.error.message}")
            yield 1000 * (time.perf_counter() - start)
        list(self.stream.call_all([{"session_id": i, "close": {}} for i in range(count)]))


@contextlib.contextmanager
def two_clients(build: Path, vocabulary: data.Vocabulary) -> Iterator[tuple[Client, Client]]:
    with services.run(build, "grammar") as service, service.connect() as channel:
        with contextlib.closing(services.SessionStream(channel)) as stream:
            tokens: list[dict[str, Any]] = [{"text": token} for token in vocabulary.tokens]
            tokens.append({"text": b"<|endoftext|>", "kind": "TOKEN_KIND_END"})
            stored = stream.call(put_vocabulary={"tokens": tokens})[0].stored_vocabulary
        first, second = (Client(channel, vocabulary, stored.vocabulary_hash) for _ in range(2))
        with contextlib.closing(first.stream), contextlib.closing(second.stream):
            yield first, second


def keep_busy(client: Client, neighbour: Any, count: int, done: Event) -> list[float]:
    """Returns the milliseconds of each step of all the sessions."""
    times: list[float] = []
    while neighbour and not done.is_set():
        for time_ms in client.follow(
            neighbour[0], neighbour[1], {"mask": True, "ending": True}, count
        ):
            times.append(time_ms)
            if done.is_set():
                break
    return times


def measure_neighbours(options: argparse.Namespace, vocabulary: data.Vocabulary) -> None:
    rows, worst_ms = [], 0.0
    for name, neighbour in NEIGHBOURS.items():
        with two_clients(options.build, vocabulary) as (own, other), ThreadPoolExecutor() as pool:
            done = Event()
            busy = pool.submit(keep_busy, other, neighbour, options.neighbours, done)
            waits: list[float] = []
            end = time.monotonic() + options.seconds
            while time.monotonic() < end:
                waits.append(sum(own.follow({"regex": "Yes|No"}, "Yes", {"mask": True})))
                time.sleep(0.005)
            done.set()
            figures = [median(waits), percentile(waits, 99), max(busy.result(), default=0)]
        rows.append([name, len(waits), *(f"{figure:.1f}" for figure in figures)])
        worst_ms = max(worst_ms, figures[1])
    print(f"\n## All mask waits of a Yes/No request, beside {options.neighbours} sessions\n")
    print_table(["Neighbours", "Requests", "p50, ms", "p99", "Their longest step, ms"], rows)
    text = f"The worst p99 is {worst_ms:.1f} ms; target under {WAIT_TARGET_MS}"
    verdict(text, worst_ms < WAIT_TARGET_MS)


def long_output(kind: str, count: int) -> tuple[dict[str, str], str]:
    if kind == "minItems":
        schema = {"type": "array", "minItems": count, "items": {"type": "integer"}}
        return as_grammar(schema), json.dumps([10 + i % 90 for i in range(count)])
    # Names of one length, so that ten times the keys are ten times the tokens.
    names = [f"p{1000 + i}" for i in range(count)]
    schema = {"properties": {name: {"type": "boolean"} for name in names}, "required": names}
    return as_grammar(schema), json.dumps(dict.fromkeys(names, True))


def measure_length(options: argparse.Namespace, vocabulary: data.Vocabulary) -> None:
    drafts = {"mask": True, "forced_bytes": True}
    wants = {
        "Drafts": drafts | {"ending_start": True},
        "`forced_end`": drafts | {"ending": True, "abridge_ending": True},
    }
    rows, worst = [], 0.0
    for kind, count in [("minItems", 250), ("required", 400)]:
        for name, want in wants.items():
            with two_clients(options.build, vocabulary) as (client, _):
                short, long = (
                    sum(client.follow(*long_output(kind, each), want))
                    for each in (count, 10 * count)
                )
            title = f"`{kind}`: {count:,} and {10 * count:,}"
            rows.append([title, name, f"{short:.0f}", f"{long:.0f}", f"{long / short:.1f}"])
            worst = max(worst, long / short)
    print("\n## Ten times the output, over gRPC\n")
    print_table(["Schema", "States as for", "Short, ms", "Long", "Ratio"], rows)
    verdict(f"The worst ratio is {worst:.1f}; target {GROWTH_TARGET}", worst <= GROWTH_TARGET)


def measure_threads(options: argparse.Namespace, o200k: Path) -> None:
    record = {"name": {"type": "string"}, "age": {"type": "integer"}, "note": {"type": "string"}}
    cases = {
        "Records": (
            {"items": {"properties": record, "required": list(record)}},
            [{"name": "Ada", "age": 36, "note": LINE}] * 4,
        ),
        "Unique strings": ({"uniqueItems": True, "items": {"type": "string"}}, LINE.split()[:10]),
    }
    rows, worst = [], 2.0
    for name, (schema, value) in cases.items():
        command = [options.build / "test-bin" / "mask-scaling", o200k]
        command += [json.dumps(schema), json.dumps(value)]
        runs = [[subprocess.check_output([*command, n, "1"]) for n in "12"] for _ in range(7)]
        one, two = (median(map(float, rates)) for rates in zip(*runs, strict=True))
        rows.append([name, f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}"])
        worst = min(worst, two / one)
    print("\n## Masks a second from one grammar, in one process\n")
    print_table(["Schema", "One thread", "Two", "Ratio"], rows)
    verdict(f"The worst ratio is {worst:.2f}; target {SCALING_TARGET}", worst >= SCALING_TARGET)


def measure_patterns(options: argparse.Namespace, o200k: Path) -> None:
    rows, worst_ms = [], 0.0
    for pattern, text in PATTERNS.items():
        schema = json.dumps({"type": "string", "pattern": f"^{pattern}$"})
        means_ms = []
        for kind, grammar, own in [
            ("regex", pattern, text),
            ("json_schema", schema, json.dumps(text)),
        ]:
            row = {"id": pattern, "kind": kind, "grammar": grammar, "accept": [own]}
            [result] = check(options.build, [row], o200k)
            if not result.has_passed():
                raise SystemExit(f"{pattern}: {result.judge()}")
            means_ms.append(fmean(result.mask_us) / 1000)
        rows.append([f"`{pattern}`", *(f"{mean:.2f}" for mean in means_ms)])
        worst_ms = max(worst_ms, *means_ms)
    print("\n## Counted repeats, each in a new process\n")
    print_table(["Pattern", "Mean mask as a regex, ms", "In a schema"], rows)
    text = f"The worst mean is {worst_ms:.2f} ms; target under {PATTERN_TARGET_MS}"
    verdict(text, worst_ms < PATTERN_TARGET_MS)


def main() -> None:
    parser = make_parser("isolation", __doc__)
    add_data_option(parser)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--neighbours", type=positive, default=16, metavar="N", help="default: %(default)s")
    add("--seconds", type=positive, default=6, help="beside each kind (default: %(default)s)")
    options = parser.parse_args()
    o200k = data.unpack_o200k(options.data, options.cache)
    vocabulary = data.Vocabulary.load(o200k)
    if "neighbours" in options.parts:
        measure_neighbours(options, vocabulary)
    if "length" in options.parts:
        measure_length(options, vocabulary)
    if "threads" in options.parts:
        measure_threads(options, o200k)
    if "patterns" in options.parts:
        measure_patterns(options, o200k)


if __name__ == "__main__":
    main()
