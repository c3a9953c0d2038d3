"""Compares settings whose difference is smaller than a shared machine's noise.

That noise changes from one second to the next. So a server for each setting keeps running, and the
servers take many short turns.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from benchmarks import services

TURN_COUNT = 20
TURN_TOKEN_COUNT = 9


@dataclass(frozen=True)
class Server:
    service: services.Service
    stub: Any

    def generate(self, generation: dict[str, Any]) -> Any:
        messages, _ = services.protos("compute")
        return self.stub.Generate(messages.GenerateRequest(generation=generation))


def fits(model_size_bytes: int) -> bool:
    """Whether two servers fit the memory."""
    return 3 * model_size_bytes < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@contextlib.contextmanager
def serve(build: Path, model: Path, thread_count: int, flags: Sequence[object]) -> Iterator[Server]:
    _, stubs = services.protos("compute")
    flags = [*flags, "--model", model, "--device", "cpu", "--threads", thread_count]
    with (
        services.run(build, "grammar") as grammar,
        services.run(build, "compute", *flags, "--grammar-service", grammar.address) as service,
        service.connect() as channel,
    ):
        yield Server(service, stubs.ComputeServiceStub(channel))


def decode_gains(build: Path, model: Path, thread_count: int, setting: str) -> list[float]:
    """For each turn, how much faster decoding is with a setting of the plan than without it.

    The result is empty if the server does not choose that setting by itself.
    """
    messages, _ = services.protos("compute")
    lengths = {"min_tokens": TURN_TOKEN_COUNT, "max_tokens": TURN_TOKEN_COUNT}
    off_flag = f"--no-{setting.replace('_', '-')}"
    gains = []
    with serve(build, model, thread_count, ["--no-drafts"]) as on:
        if not getattr(on.stub.GetModelInfo(messages.GetModelInfoRequest()).plan, setting):
            return []
        with serve(build, model, thread_count, ["--no-drafts", off_flag]) as off:
            for turn in range(TURN_COUNT):
                generation = {"prompt": {"text": f"Chapter {turn}. The"}} | lengths
                fast, slow = (each.generate(generation).summary.times for each in (on, off))
                gains.append(slow.decode_seconds / fast.decode_seconds)
    return gains


def describe(gains: list[float]) -> str:
    low, _, high = quantiles(gains * 2, method="inclusive")  # It needs two values or more.
    quartiles = f"quartiles {low:.2f} and {high:.2f} of {len(gains)} turns"
    return f"{median(gains):.2f} times as fast ({quartiles})"
