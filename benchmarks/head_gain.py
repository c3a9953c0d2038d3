"""How much faster decoding is with the certified head.

The gain is smaller than a shared machine's noise from one second to the next. So two servers, with
that head and without, take many short turns.
"""

import contextlib
import os
from pathlib import Path

from benchmarks import services

TURN_COUNT = 20
TURN_TOKEN_COUNT = 9


def fits(model_size_bytes: int) -> bool:
    return 3 * model_size_bytes < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def measure(build: Path, model: Path, thread_count: int) -> list[float]:
    """The ratio of each turn."""
    messages, stubs = services.protos("compute")
    lengths = {"min_tokens": TURN_TOKEN_COUNT, "max_tokens": TURN_TOKEN_COUNT}
    flags = ["--model", model, "--device", "cpu", "--threads", thread_count, "--no-drafts"]
    with contextlib.ExitStack() as stack:
        flags += ["--grammar-service", stack.enter_context(services.run(build, "grammar")).address]
        clients = []
        for own in ([], ["--no-certified-head"]):
            service = stack.enter_context(services.run(build, "compute", *flags, *own))
            clients.append(stubs.ComputeServiceStub(stack.enter_context(service.connect())))
        gains = []
        for turn in range(TURN_COUNT):
            generation = {"prompt": {"text": f"Chapter {turn}. The"}} | lengths
            request = messages.GenerateRequest(generation=generation)
            certified, whole = (each.Generate(request).summary.times for each in clients)
            gains.append(whole.decode_seconds / certified.decode_seconds)
        return gains
