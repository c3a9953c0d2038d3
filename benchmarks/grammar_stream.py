"""Measures lockstep-grammar from a Python client, one operation at a time over loopback."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import services
from benchmarks.data import Row, Vocabulary
from benchmarks.timings import TextTiming, peak_memory_bytes


@dataclass(frozen=True)
class StreamRun:
    warm_up_ms: float
    # An advance by no token that asks for no mask: the cost of gRPC and of this client.
    empty_round_trip_us: float
    texts: list[TextTiming]
    peak_bytes: int


def _time_text(
    stream: services.SessionStream, opening: dict[str, Any], tokens: list[int]
) -> TextTiming | None:
    """None if the grammar is refused or the text rejected."""
    result, first_us = stream.call(open=opening, want={"mask": True})
    if not result.HasField("opened"):
        return None
    mask_us = []
    for position, token in enumerate(tokens):
        advance = {"position": position, "token_ids": [token]}
        result, time_us = stream.call(advance=advance, want={"mask": True})
        if result.HasField("error"):
            break
        mask_us.append(time_us)
    stream.call(close={})
    return TextTiming(first_us, mask_us) if len(mask_us) == len(tokens) else None


def measure(build: Path, vocabulary: Vocabulary, rows: list[Row]) -> StreamRun:
    """Opens each schema and follows each `accept` text, with the service's default caches."""
    with (
        services.run(build, "grammar", "--mask-threads", 1, "--compile-threads", 1) as service,
        service.connect() as channel,
        contextlib.closing(services.SessionStream(channel)) as stream,
    ):
        tokens: list[dict[str, Any]] = [{"text": token} for token in vocabulary.tokens]
        tokens.append({"text": b"<|endoftext|>", "kind": "TOKEN_KIND_END"})
        stored, warm_up_us = stream.call(put_vocabulary={"tokens": tokens})
        base = {"vocabulary_hash": stored.stored_vocabulary.vocabulary_hash}

        stream.call(open=base | {"grammar": {"regex": "a"}})
        empty_us = median(stream.call(advance={})[1] for _ in range(1000))
        stream.call(close={})

        texts = []
        for row in rows:
            opening = base | {"grammar": {"json_schema": row["grammar"], "literal_schema": True}}
            for text in row.get("accept") or [""]:
                if timing := _time_text(stream, opening, vocabulary.encode(text)):
                    texts.append(timing)
        peak_bytes = peak_memory_bytes(service.process.pid)
    return StreamRun(warm_up_us / 1000, empty_us, texts, peak_bytes)
