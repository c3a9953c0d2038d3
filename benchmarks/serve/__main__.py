"""Lockstep's two services over TCP beside llama-server, on the extraction workload."""

import os
import shlex

from benchmarks import smollm2
from benchmarks.extraction import read_tasks
from benchmarks.options import make_parser, positive
from benchmarks.serve import load, single
from benchmarks.serve.clients import MAX_TOKEN_COUNT
from benchmarks.serve.engines import Engines

PARTS = ["single", "load"]
REQUESTS_PER_CLIENT = 3


def main() -> None:
    parser = make_parser("serve", __doc__)
    add = parser.add_argument
    add("--model", choices=smollm2.SIZES, default="135M", help="of SmolLM2 (default: %(default)s)")
    add("--mix", help="a GGUF mix such as Q4_K_M, which both engines then run (default: 16 bits)")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add(
        "--requests",
        type=positive,
        metavar="N",
        help="the first N of each kind, or all if there are fewer "
        f"(default: all for single, and {REQUESTS_PER_CLIENT} a client for load)",
    )
    add("--rounds", type=positive, default=1, metavar="N")
    add("--clients", type=positive, nargs="+", default=[1, 8, 32], metavar="N", help="for load")
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)), metavar="N")
    add(
        "--ngram",
        type=positive,
        nargs=2,
        default=[3, 4],
        metavar=("N", "M"),
        help="llama-server's drafts match N tokens and propose M (default: 3 4; its own 12 and 48 "
        "seldom match in outputs as short as these)",
    )
    add(
        "--llama-flags",
        type=shlex.split,
        default=[],
        metavar="TEXT",
        help="more flags for llama-server, as in --llama-flags=--kv-unified",
    )
    options = parser.parse_args()
    if options.ngram[0] > options.ngram[1]:
        parser.error("--ngram: llama-server drafts nothing if N is above M")

    options.cache.mkdir(parents=True, exist_ok=True)
    engines = Engines(options, smollm2.fetch(options.model), read_tasks())
    extraction = [request for request in engines.requests if not request.task.has_free_text]
    free_text = [request for request in engines.requests if request.task.has_free_text]
    weights = f" in {options.mix}" if options.mix else ""
    print(f"# SmolLM2 {options.model}{weights} on {options.threads} threads")
    rounds = f"; median (range) of {options.rounds} rounds" if options.rounds > 1 else ""
    print(f"\nModel-written requests, greedy, up to {MAX_TOKEN_COUNT} new tokens{rounds}")
    if "single" in options.parts:
        first = slice(options.requests)
        single.run(engines, extraction[first], free_text[first], options.rounds)
    if "load" in options.parts:
        requests = {
            count: extraction[: options.requests or REQUESTS_PER_CLIENT * count]
            for count in options.clients
        }
        load.run(engines, requests, options.rounds)


if __name__ == "__main__":
    main()
