"""Serves mixed requests while faults strike, and checks that none is lost and nothing leaks.

Replica A is killed and drained. Replica B is only frozen, which sends its sessions to A, so that
it lives long enough to show a leak. The compute service is restarted only at first, for the same
reason. The exit status is 1 if a check fails.
"""

import argparse
import contextlib
import itertools
import json
import math
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import services, smollm2
from benchmarks.extraction import read_tasks
from benchmarks.options import make_parser, positive
from benchmarks.services import Service, grpc
from benchmarks.verdicts import print_table, verdict

CLIENT_COUNT = 8
# Room for about four requests, so that they are preempted and the queue overflows.
SMALL_ENGINE = ["--kv-tokens", 1024, "--max-queue", 2]
CANCELLED_SHARE = 0.2
RETRIED = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED)
# A request that takes longer, with its retries, is lost. A drain may take as long.
PATIENCE_SECONDS = 180
# Longer than --grammar-timeout, so a stream that only waited for the thaw would fail.
FREEZE_SECONDS = 12
SETTLE_SECONDS = 30
GROWTH_SHARE, GROWTH_BYTES = 0.03, 8e6
# In a shorter soak, the first third ends before each replica has met the vocabulary and the faults.
MIN_MEMORY_SECONDS = 300

COMPUTE, MORTAL, LASTING = "Compute", "Replica A", "Replica B"
GAUGES = [
    "kv_cache_usage_perc",
    "num_requests_running",
    "num_requests_waiting",
    "grammar_open_sessions",
]

Generation = dict[str, Any]


@dataclass(frozen=True)
class Answer:
    token_ids: list[int]
    digest: str


def make_generations(count: int) -> dict[str, Generation]:
    """Three in four are constrained, and one in three is sampled."""
    generations = {}
    for index, task in enumerate(random.Random(0).sample(read_tasks(), count)):
        generation: Generation = {"prompt": task.chat(), "max_tokens": 96}
        if index % 4 != 3:
            generation["constraint"] = {"json_schema": task.schema}
        if index % 3 == 2:
            generation |= {"temperature": 0.8, "top_p": 0.95, "seed": index}
        generations[task.id] = generation
    return generations


def generate(channel: Any, generation: Generation, cancel_seconds: float | None = None) -> Answer:
    messages, stubs = services.protos("compute")
    request = messages.GenerateStreamRequest(generation=generation)
    call = stubs.ComputeServiceStub(channel).GenerateStream(request, timeout=PATIENCE_SECONDS)
    timer = threading.Timer(cancel_seconds or 0, call.cancel)
    if cancel_seconds is not None:
        timer.start()
    try:
        parts = list(call)
    finally:
        timer.cancel()
    token_ids = [token_id for part in parts for token_id in part.output.token_ids]
    return Answer(token_ids, parts[-1].summary.digest if parts else "")


class Soak:
    """Its threads share only lists, to which they append."""

    def __init__(self, processes: dict[str, Service], channel: Any, seconds: float) -> None:
        self.processes = processes
        self._channel = channel
        self._start = time.monotonic()
        self.seconds = seconds
        self.stopped = threading.Event()
        self.events: list[str] = []
        self.failures: list[str] = []
        self.memory_bytes: dict[str, list[tuple[int, int]]] = defaultdict(list)  # With the pid.

    def _note(self, text: str) -> str:
        line = f"{time.monotonic() - self._start:.0f} s: {text}"
        print(line, file=sys.stderr)
        return line

    def _fail(self, text: str) -> None:
        self.failures.append(self._note(text))

    def _is_running(self, pause_seconds: float) -> bool:
        is_stopped = self.stopped.wait(pause_seconds)
        return not is_stopped and time.monotonic() < self._start + self.seconds

    def _retry(self, generation: Generation, cancel_seconds: float | None = None) -> Answer:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return generate(self._channel, generation, cancel_seconds)
            except grpc.RpcError as error:
                is_late = time.monotonic() > deadline
                if error.code() not in RETRIED or is_late or self.stopped.wait(0.5):
                    raise
                self.events.append(f"Retries after {error.code().name}")

    def run_client(self, seed: int, cases: list[tuple[str, Generation, Answer]]) -> None:
        choices = random.Random(seed)
        # The pause lets those who retry have their turn in the queue.
        while self._is_running(choices.uniform(0, 1)):
            name, generation, alone = choices.choice(cases)
            is_cancelled = choices.random() < CANCELLED_SHARE
            try:
                answer = self._retry(generation, choices.uniform(0, 8) if is_cancelled else None)
            except grpc.RpcError as error:
                if is_cancelled and error.code() == grpc.StatusCode.CANCELLED:
                    self.events.append("Requests cancelled")
                else:
                    self._fail(f"{name} was lost: {error.code().name}: {error.details()}")
                continue
            self.events.append("Requests finished")
            if answer != alone:
                self._fail(f"{name} gave {answer}, and alone {alone}")

    def watch_memory(self) -> None:
        while self._is_running(0.5):
            for name, service in self.processes.items():
                process_id = service.process.pid
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # Restarting.
                    page_count = int(Path(f"/proc/{process_id}/statm").read_text().split()[1])
                    size_bytes = page_count * os.sysconf("SC_PAGE_SIZE")
                    self.memory_bytes[name].append((process_id, size_bytes))

    def _aim(self, fault: str, name: str) -> Service:
        """Waits a little for a replica to have sessions, without which a fault tests nothing."""
        service = self.processes[name]
        gauge = "num_requests_running" if name == COMPUTE else "grammar_open_sessions"
        deadline = time.monotonic() + 5
        while not (count := service.metrics()[gauge]) and time.monotonic() < deadline:
            time.sleep(0.1)
        self._note(f"{fault} {name}, with {gauge} at {count:.0f}")
        self.events.append(f"{name}: {fault}{'' if count else ' while idle'}")
        return service

    def _kill(self) -> None:
        replica = self._aim("SIGKILL", MORTAL)
        replica.kill()
        time.sleep(1)
        replica.start()

    def _freeze(self) -> None:
        replica = self._aim("SIGSTOP", LASTING)
        replica.process.send_signal(signal.SIGSTOP)
        self.stopped.wait(FREEZE_SECONDS)
        replica.process.send_signal(signal.SIGCONT)

    def _drain(self, name: str) -> None:
        service = self._aim("SIGTERM", name)
        service.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            service.process.wait(PATIENCE_SECONDS - 10)
        service.kill()
        if service.process.returncode != 0:
            self._fail(f"{name} drained with status {service.process.returncode}")
        service.start()

    def _send_expensive_grammar(self) -> None:
        self._note("an expensive grammar")
        # The keys are new each time, or the refusal could come from a cache.
        keys = [[f"a{index}", f"b{index}-{len(self.events)}"] for index in range(200)]
        schema = json.dumps({"oneOf": [{"required": pair} for pair in keys]})
        try:
            self._retry({"prompt": {"text": "a"}, "constraint": {"json_schema": schema}})
            self._fail("The expensive grammar was not refused")
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.INVALID_ARGUMENT:
                self._fail(f"The expensive grammar got {error.code().name}: {error.details()}")
        self.events.append("Expensive grammars")

    def strike(self, pause_seconds: float) -> None:
        restarts = [lambda: self._drain(COMPUTE)] * (2 if self.seconds >= MIN_MEMORY_SECONDS else 1)
        cycle: list[Callable[[], None]] = [self._kill, self._send_expensive_grammar, self._freeze]
        cycle += [lambda: self._drain(MORTAL), self._freeze]
        for fault in itertools.chain(restarts, itertools.cycle(cycle)):
            if not self._is_running(pause_seconds):
                return
            self.check_alive()
            fault()

    def check_alive(self) -> None:
        for name, service in self.processes.items():
            if (status := service.process.poll()) is not None:
                sys.exit(f"{name} ended with status {status}:\n{service.log_text()[-2000:]}")


def settle(processes: dict[str, Service]) -> list[str]:
    """The gauges that do not return to zero."""
    deadline = time.monotonic() + SETTLE_SECONDS
    while True:
        left = [
            f"{name}'s {gauge} is {value}"
            for name, service in processes.items()
            for gauge, value in service.metrics().items()
            if gauge in GAUGES and value
        ]
        if not left or time.monotonic() > deadline:
            return left
        time.sleep(0.2)


def judge_memory(soak: Soak, name: str) -> bool:
    """Of the last process. Replica A's lives are short, so its thirds span several."""
    last_id = soak.processes[name].process.pid
    samples = soak.memory_bytes[name]
    sizes = [size for id_, size in samples if size and (id_ == last_id or name == MORTAL)]
    is_judged = soak.seconds >= MIN_MEMORY_SECONDS
    if not (third := len(sizes) // 3):
        print(f"- {name}'s last process ran too briefly to measure its memory")
        return not is_judged
    first, last = median(sizes[:third]), median(sizes[-third:])
    text = f"{name}'s median resident memory is {first / 1e6:.1f} MB in the first third"
    text += f" and {last / 1e6:.1f} in the last"
    if not is_judged:
        print(f"- {text}; not judged in under {MIN_MEMORY_SECONDS // 60} minutes")
        return True
    # A new replica may or may not have been sent the vocabulary yet.
    base = max(sizes[:third]) if name == MORTAL else first
    limit = base * (1 + GROWTH_SHARE) + GROWTH_BYTES
    return verdict(f"{text}; target at most {limit / 1e6:.1f}", last <= limit)


def report(soak: Soak) -> bool:
    soak.check_alive()
    left = settle(soak.processes)
    counts = Counter(soak.events)
    preemption_count = int(soak.processes[COMPUTE].metrics()["num_preemptions_total"])
    counts["Preemptions in the last compute process"] = preemption_count
    print_table(["Event", "Count"], sorted(counts.items()))
    finished_count = counts["Requests finished"]
    checks = [
        verdict(
            f"{finished_count} requests finished; {len(soak.failures)} were lost, had another "
            "digest than alone, or met another failure; target none",
            finished_count > 0 and not soak.failures,
        ),
        verdict("KV usage, running, waiting and open sessions return to zero", not left),
        *(judge_memory(soak, name) for name in soak.processes),
    ]
    for line in soak.failures + left:
        print(f"- {line}")
    return all(checks)


@contextlib.contextmanager
def serve(build: Path, *flags: object) -> Iterator[dict[str, Service]]:
    drain = ["--drain-seconds", PATIENCE_SECONDS]
    flags += ("--model", smollm2.fetch("135M"), "--device", "cpu", "--threads", 1, *drain)
    with services.run(build, "grammar", *drain) as a, services.run(build, "grammar", *drain) as b:
        flags += ("--grammar-service", f"ipv4:{a.address},{b.address}")
        with services.run(build, "compute", *flags) as compute:
            yield {COMPUTE: compute, MORTAL: a, LASTING: b}


def run(options: argparse.Namespace) -> bool:
    print(f"Running {options.requests} requests alone, without drafts or cache", file=sys.stderr)
    with (
        serve(options.build, *SMALL_ENGINE, "--no-drafts", "--no-prefix-cache") as processes,
        processes[COMPUTE].connect() as channel,
    ):
        generations = make_generations(options.requests).items()
        cases = [(name, each, generate(channel, each)) for name, each in generations]

    with (
        ThreadPoolExecutor(CLIENT_COUNT + 1) as pool,
        serve(options.build, *SMALL_ENGINE) as processes,
        processes[COMPUTE].connect() as channel,
    ):
        soak = Soak(processes, channel, 60 * options.minutes)
        try:
            seeds = range(options.seed, options.seed + CLIENT_COUNT)
            threads = [pool.submit(soak.run_client, seed, cases) for seed in seeds]
            threads.append(pool.submit(soak.watch_memory))
            soak.strike(options.pause)
            for thread in threads:
                thread.result()
        finally:
            soak.stopped.set()
        print(f"\n## A soak of {options.minutes:g} minutes, with seed {options.seed}\n")
        return report(soak)


def duration(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def main() -> None:
    parser = make_parser("soak", __doc__)
    add = parser.add_argument
    add("--minutes", type=duration, default=10, help="default: %(default)s")
    add("--pause", type=duration, default=8, metavar="S", help="between faults (default: 8)")
    add("--requests", type=positive, default=24, metavar="N", help="distinct ones (default: 24)")
    add("--seed", type=int, default=random.randrange(10**6), help="of the clients' choices")
    options = parser.parse_args()
    if options.requests > len(read_tasks()):
        parser.error(f"--requests: there are {len(read_tasks())}")
    # Unwinds, so that no frozen replica is left behind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped"))
    sys.exit(0 if run(options) else 1)


if __name__ == "__main__":
    main()
