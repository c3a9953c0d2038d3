"""The memory of one lockstep-grammar, with its default limits, that holds many open sessions."""

import argparse
import contextlib
import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from benchmarks import data, services, smollm2
from benchmarks.extraction import read_tasks
from benchmarks.options import add_data_option, make_parser, positive
from benchmarks.timings import peak_memory_bytes
from benchmarks.verdicts import print_table, verdict

MEMORY_TARGET_MEGABYTES = 1000
BATCH_OPERATION_COUNT = 100
# All that an engine could ask for at each step.
WANT = {"mask": True, "sentence_sizes": True, "forced_bytes": True, "ending": True}


@dataclass(frozen=True)
class Vocabulary:
    name: str
    tokens: list[dict[str, Any]]  # As PutVocabulary takes them.
    encode: Callable[[str], list[int]]


@dataclass(frozen=True)
class Script:
    """What a session opens, and the tokens that it takes."""

    schema: str
    token_ids: list[int]


@dataclass(frozen=True)
class Outcome:
    session_count: int  # By the service's own gauge.
    schema_count: int
    compile_count: int
    token_count: int
    seconds: float
    empty_bytes: int  # With the vocabulary, before the first session.
    peak_bytes: int


def o200k(options: argparse.Namespace) -> Vocabulary:
    loaded = data.Vocabulary.load(data.unpack_o200k(options.data, options.cache))
    tokens: list[dict[str, Any]] = [{"text": token} for token in loaded.tokens]
    end = {"text": b"<|endoftext|>", "kind": "TOKEN_KIND_END"}
    return Vocabulary("o200k", [*tokens, end], loaded.encode)


def smollm2_vocabulary() -> Vocabulary:
    tokenizer = Tokenizer.from_file(str(smollm2.fetch("135M") / "tokenizer.json"))
    # Byte-level BPE spells a printable byte as itself, and the others from U+0100 on.
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = sorted(set(range(256)) - set(printable))
    byte_of = {chr(byte): byte for byte in printable}
    byte_of |= {chr(0x100 + index): byte for index, byte in enumerate(others)}
    ids = tokenizer.get_vocab()
    names = sorted(ids, key=ids.__getitem__)
    tokens: list[dict[str, Any]] = [{"text": bytes(byte_of[c] for c in name)} for name in names]
    for token_id in tokenizer.get_added_tokens_decoder():
        tokens[token_id]["kind"] = "TOKEN_KIND_SPECIAL"
    tokens[ids["<|im_end|>"]]["kind"] = "TOKEN_KIND_END"
    return Vocabulary("SmolLM2", tokens, lambda text: list(tokenizer.encode(text).ids))


def call_in_batches(
    stream: services.SessionStream, operations: list[dict[str, Any]]
) -> Iterator[Any]:
    for start in range(0, len(operations), BATCH_OPERATION_COUNT):
        yield from stream.call_all(operations[start : start + BATCH_OPERATION_COUNT])


def open_sessions(
    stream: services.SessionStream, vocabulary_hash: str, scripts: list[Script], count: int
) -> dict[int, Script]:
    """By session id. The scripts take turns, and the next one replaces one that is refused."""
    sessions: dict[int, Script] = {}
    refused: set[str] = set()
    turns = enumerate(each for each in itertools.cycle(scripts) if each.schema not in refused)
    while len(sessions) < count:
        tried = dict(itertools.islice(turns, min(count - len(sessions), len(scripts))))
        operations = []
        for session_id, script in tried.items():
            grammar = {"json_schema": script.schema}
            opening = {"vocabulary_hash": vocabulary_hash, "grammar": grammar}
            operations.append({"session_id": session_id, "open": opening, "want": WANT})
        for result in call_in_batches(stream, operations):
            if result.HasField("opened"):
                sessions[result.session_id] = tried[result.session_id]
            elif result.error.code == services.grpc.StatusCode.INVALID_ARGUMENT.value[0]:
                refused.add(tried[result.session_id].schema)
            else:
                sys.exit(f"With {len(sessions)} sessions open: {result}")
        if all(script.schema in refused for script in scripts):
            sys.exit("Every schema was refused")
    return sessions


def advance_sessions(stream: services.SessionStream, sessions: dict[int, Script]) -> int:
    """A token at a time, each with its mask, until a text ends or is rejected. Counts them."""
    token_count = 0
    moving = list(sessions)
    for position in itertools.count():
        operations = [
            {"session_id": id_, "advance": {"position": position, "token_ids": ids}, "want": WANT}
            for id_ in moving
            if (ids := sessions[id_].token_ids[position : position + 1])
        ]
        results = call_in_batches(stream, operations)
        moving = [result.session_id for result in results if result.HasField("state")]
        if not moving:
            break
        token_count += len(moving)
    return token_count


def measure(build: Path, vocabulary: Vocabulary, scripts: list[Script], count: int) -> Outcome:
    with (
        services.run(build, "grammar") as service,
        service.connect() as channel,
        contextlib.closing(services.SessionStream(channel)) as stream,
    ):
        stored, _ = stream.call(put_vocabulary={"tokens": vocabulary.tokens})
        empty_bytes = peak_memory_bytes(service.process.pid)
        start = time.monotonic()
        sessions = open_sessions(stream, stored.stored_vocabulary.vocabulary_hash, scripts, count)
        token_count = advance_sessions(stream, sessions)
        metrics = service.metrics()
        return Outcome(
            session_count=int(metrics["grammar_open_sessions"]),
            compile_count=int(metrics["grammar_cache_misses_total"]),
            schema_count=len({script.schema for script in sessions.values()}),
            token_count=token_count,
            seconds=time.monotonic() - start,
            empty_bytes=empty_bytes,
            peak_bytes=peak_memory_bytes(service.process.pid),
        )


def read_sets(folder: Path, real_count: int | None) -> dict[str, list[tuple[str, str]]]:
    """Schemas, each with a text that it accepts."""
    tasks = [task for task in read_tasks() if not task.has_free_text]
    sets = {"Extraction": [(task.schema, json.dumps(task.expected)) for task in tasks]}
    if (folder / data.SCHEMAS).is_file():
        rows = [row for row in data.read_rows(folder / data.SCHEMAS) if row.get("accept")]
        real = [(row["grammar"], row["accept"][0]) for row in data.sample(rows, real_count)]
        sets["Extraction and real schemas"] = sets["Extraction"] + real
    else:
        print(f"{folder / data.SCHEMAS}: no such file, so no real schemas", file=sys.stderr)
    return sets


def main() -> None:
    parser = make_parser("sessions", __doc__)
    add_data_option(parser)
    add = parser.add_argument
    add("--sessions", type=positive, default=10_000, metavar="N", help="default: %(default)s")
    add("--tokens", type=positive, default=16, metavar="N", help="of each (default: %(default)s)")
    add("--schemas", type=positive, metavar="N", help="a sample of the real ones (default: all)")
    add("--vocabulary", choices=["o200k", "smollm2"], help="default: o200k if the data is there")
    options = parser.parse_args()

    name = options.vocabulary or ("o200k" if options.data.is_dir() else "smollm2")
    vocabulary = o200k(options) if name == "o200k" else smollm2_vocabulary()
    outcomes = {}
    for title, texts in read_sets(options.data, options.schemas).items():
        print(f"{title}: opening {options.sessions} sessions", file=sys.stderr)
        scripts = [Script(each, vocabulary.encode(text)[: options.tokens]) for each, text in texts]
        outcomes[title] = measure(options.build, vocabulary, scripts, options.sessions)

    print(f"\n## Open sessions, with {vocabulary.name}'s {len(vocabulary.tokens)} tokens\n")
    header = ["Set", "Sessions", "Schemas", "Compiles", "Tokens taken", "Seconds"]
    rows = [
        [title, each.session_count, each.schema_count, each.compile_count, each.token_count]
        + [
            f"{value:.0f}"
            for value in (each.seconds, each.empty_bytes / 1e6, each.peak_bytes / 1e6)
        ]
        for title, each in outcomes.items()
    ]
    print_table([*header, "Peak memory before, MB", "After"], rows)
    for title, each in outcomes.items():
        megabytes = each.peak_bytes / 1e6
        verdict(
            f"{title}: {each.session_count} sessions in {megabytes:.0f} MB; "
            f"target under {MEMORY_TARGET_MEGABYTES}",
            each.session_count == options.sessions and megabytes < MEMORY_TARGET_MEGABYTES,
        )


if __name__ == "__main__":
    main()
