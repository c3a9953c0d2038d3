"""A closed loop: each client sends its next request as soon as its last one has ended."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median

from benchmarks.serve.clients import Request, growth
from benchmarks.serve.engines import LLAMA, LOCKSTEP, Engines, Variant
from benchmarks.serve.replies import Reply, spread
from benchmarks.timings import percentile
from benchmarks.verdicts import print_table, verdict

# Each engine as it comes: Lockstep drafts, and llama-server does not.
VARIANTS = [
    Variant(engine, is_constrained, has_drafts=engine == LOCKSTEP)
    for is_constrained in (True, False)
    for engine in (LOCKSTEP, LLAMA)
]

OURS, PEER = VARIANTS[:2]

JUDGED_CLIENT_COUNTS = (8, 32)
SPEEDUP_TARGET = 1.5
MASK_WAIT_PERCENT_TARGET = 1


@dataclass(frozen=True)
class Run:
    replies: list[Reply]
    seconds: float
    metrics: dict[str, float]

    def tokens_per_second(self) -> float:
        return sum(reply.token_count for reply in self.replies) / self.seconds


def _measure(engines: Engines, variant: Variant, client_count: int, requests: list[Request]) -> Run:
    with ThreadPoolExecutor(client_count) as pool, engines.start(variant, client_count) as client:
        before = client.metrics()
        start = time.perf_counter()
        replies = list(pool.map(client.stream, requests))
        return Run(replies, time.perf_counter() - start, growth(before, client))


def _mask_wait_percent(runs: list[Run]) -> float:
    wait_seconds = sum(run.metrics["mask_wait_seconds_total"] for run in runs)
    return 100 * wait_seconds / sum(run.metrics["engine_step_seconds_total"] for run in runs)


def _row(client_count: int, variant: Variant, runs: list[Run]) -> list[object]:
    replies = [reply for run in runs for reply in run.replies]
    firsts = [reply.arrivals[0].seconds for reply in replies]
    gaps = [gap for reply in replies for gap in reply.gap_seconds()]
    return [
        client_count,
        variant,
        len(runs[0].replies),
        spread([run.tokens_per_second() for run in runs]),
        spread([len(run.replies) / run.seconds for run in runs], 2),
        *(f"{1000 * percentile(firsts, percent):.0f}" for percent in (50, 99)),
        *(f"{1000 * percentile(gaps, percent):.1f}" for percent in (50, 99)),
        f"{_mask_wait_percent(runs):.2f}%" if variant == OURS else "",
    ]


def _judge(client_count: int, ours: list[Run], peer: list[Run]) -> None:
    pairs = zip(ours, peer, strict=True)
    speedups = [own.tokens_per_second() / other.tokens_per_second() for own, other in pairs]
    verdict(
        f"At {client_count} clients, constrained throughput is {spread(speedups, 2)} times "
        f"llama-server's; target {SPEEDUP_TARGET}",
        median(speedups) >= SPEEDUP_TARGET,
    )
    percent = _mask_wait_percent(ours)
    verdict(
        f"At {client_count} clients, compute waits for masks {percent:.2f}% of the time; "
        f"target under {MASK_WAIT_PERCENT_TARGET}%",
        percent < MASK_WAIT_PERCENT_TARGET,
    )


def run(engines: Engines, requests: dict[int, list[Request]], round_count: int) -> None:
    """`requests` are by the number of clients that share them."""
    cells: dict[tuple[int, Variant], list[Run]] = {
        (client_count, variant): [] for client_count in requests for variant in VARIANTS
    }
    for number in range(1, round_count + 1):
        for (client_count, variant), runs in cells.items():
            print(f"Round {number} of {round_count}: {client_count} on {variant}", file=sys.stderr)
            runs.append(_measure(engines, variant, client_count, requests[client_count]))

    print("\n## Under load\n")
    print("Throughput includes prefill. Tokens that come in one message make one gap.\n")
    header = ["Clients", "Engine", "Requests", "Output tokens a second", "Requests a second"]
    header += ["First token p50, ms", "p99", "Between tokens p50, ms", "p99", "Mask wait"]
    print_table(header, [_row(*cell, runs) for cell, runs in cells.items()])
    for client_count in requests:
        if client_count in JUDGED_CLIENT_COUNTS:
            _judge(client_count, cells[client_count, OURS], cells[client_count, PEER])
