"""What a draft model gains, beside llama.cpp, and what drafts cost where they cannot gain.

The engines take turns at each request, so that a noisy machine slows them alike.
"""

import argparse
import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import extraction, llama_server, services, smollm2, turns
from benchmarks.llama_cpp import LlamaCpp
from benchmarks.options import make_parser, positive
from benchmarks.verdicts import print_table, verdict

PROMPTS = [
    "Explain why the sky is blue.",
    "Write a short story about a lighthouse keeper.",
    "Write a Python function that merges two sorted lists.",
    "Give me a recipe for a quick vegetarian dinner.",
    "Write a polite email that asks to move a meeting to Friday.",
    "What were the main causes of the French Revolution?",
    "A train covers 180 km in 2.5 hours. Work out its speed step by step.",
    "Compare renting a home with buying one.",
]
MAX_TOKEN_COUNT = 96
DRAFTED, NO_DRAFTS = "Lockstep, draft model", "Lockstep, no drafts"
DEFAULT = "Lockstep, no draft model"
PEER_4_BIT, PEER_DRAFTED = "llama-server Q4_K_M, no drafts", "llama-server F16, draft model"
FREE_TEXT_TARGETS = {NO_DRAFTS: 1.7, PEER_4_BIT: 1, PEER_DRAFTED: 1}
LEAST_SPEED_SHARE = 0.97


@dataclass(frozen=True)
class Request:
    prompt_token_ids: list[int]
    temperature: float = 0
    schema: str = ""

    def generation(self) -> dict[str, Any]:
        fields = {"prompt": {"token_ids": {"ids": self.prompt_token_ids}}}
        sampling = {"top_k": 0, "top_p": 1, "min_p": 0, "temperature": self.temperature, "seed": 1}
        constraint = {"constraint": {"json_schema": self.schema}} if self.schema else {}
        return {"max_tokens": MAX_TOKEN_COUNT, **sampling, **fields, **constraint}


@dataclass(frozen=True)
class Decoding:
    """Without the first token, which is the prefill's."""

    token_count: int
    seconds: float
    digest: str = ""


Engine = Callable[[Request], Decoding]


def ask_lockstep(server: turns.Server) -> Engine:
    def ask(request: Request) -> Decoding:
        reply = server.generate(request.generation())
        count = len(reply.output.token_ids) - 1
        return Decoding(count, reply.summary.times.decode_seconds, reply.summary.digest)

    return ask


@contextlib.contextmanager
def serve_llama(
    peer: LlamaCpp, gguf: Path, thread_count: int, flags: list[str]
) -> Iterator[Engine]:
    def ask(request: Request) -> Decoding:
        fields = {"prompt": request.prompt_token_ids, "n_predict": MAX_TOKEN_COUNT, "seed": 1}
        fields |= {"temperature": request.temperature, "samplers": ["temperature"]}
        if request.temperature == 0:
            fields |= {"top_k": 1, "samplers": ["top_k"]}  # Its cheapest way to be greedy.
        if request.schema:
            fields["json_schema"] = json.loads(request.schema)
        timings = server.post("/completion", fields)["timings"]
        return Decoding(timings["predicted_n"] - 1, timings["predicted_ms"] / 1000)

    with llama_server.serve(
        peer.build("llama-server"),
        gguf,
        slot_count=1,
        slot_token_count=1024,
        thread_count=thread_count,
        flags=["--flash-attn", "on", "--gpu-layers", "0", *flags],
    ) as server:
        yield ask


def tokenize(server: turns.Server, text: str, schema: str = "") -> list[int]:
    messages, _ = services.protos("compute")
    prompt = {"chat": {"messages": [{"role": "user", "content": text}]}}
    request = messages.TokenizeRequest(prompt=prompt, shown_json_schema=schema)
    return list(server.stub.Tokenize(request).token_ids)


def compare(engines: dict[str, Engine], workloads: dict[str, list[Request]]) -> None:
    speeds: dict[str, list[float]] = {name: [] for name in engines}
    matches = []
    for requests in workloads.values():
        replies = [{name: ask(request) for name, ask in engines.items()} for request in requests]
        matches += [each[DRAFTED].digest == each[NO_DRAFTS].digest for each in replies]
        for name, own in speeds.items():
            token_count = sum(each[name].token_count for each in replies)
            own.append(token_count / sum(each[name].seconds for each in replies))
    rows = [[name, *(f"{speed:.1f}" for speed in own)] for name, own in speeds.items()]
    print_table(["Decode, tokens a second", *workloads], rows)
    for name, target in FREE_TEXT_TARGETS.items():
        if name in speeds:
            ratio = speeds[DRAFTED][0] / speeds[name][0]
            text = f"On greedy free text, {DRAFTED} is {ratio:.2f} times as fast as {name}"
            verdict(f"{text}; target {target}", ratio >= target)
    verdict(f"{sum(matches)} of {len(matches)} digests are the same without drafts", all(matches))


def measure_gain(options: argparse.Namespace) -> None:
    model, draft = smollm2.fetch("1.7B"), smollm2.fetch("135M")
    settings: dict[str, list[object]] = {DRAFTED: ["--draft-model", draft], DEFAULT: []}
    settings[NO_DRAFTS] = ["--no-drafts"]
    with contextlib.ExitStack() as stack:
        engines = {}
        for name, flags in settings.items():
            server = stack.enter_context(turns.serve(options.build, model, options.threads, flags))
            engines[name] = ask_lockstep(server)
        if not options.no_peers:
            peer = LlamaCpp(options.cache)
            drafting = ["--spec-type", "draft-simple", "-md", str(peer.convert(draft, "f16"))]
            for name, gguf, own in (
                (PEER_4_BIT, peer.quantize(model, "Q4_K_M"), []),
                (PEER_DRAFTED, peer.convert(model, "f16"), drafting),
            ):
                engines[name] = stack.enter_context(serve_llama(peer, gguf, options.threads, own))
        prompts = [tokenize(server, text) for text in PROMPTS[: options.requests]]
        extractions = [
            Request(tokenize(server, task.prompt, task.schema), schema=task.schema)
            for task in extraction.read_tasks()[::7][: max(1, options.requests // 2)]
        ]
        warm_up = Request(tokenize(server, "Is the sea salty?"), schema='{"enum": ["Yes", "No"]}')
        for ask in engines.values():
            ask(warm_up)
        print("\n## SmolLM2 1.7B, with the 135M as its draft model\n")
        workloads = {"Free text, greedy": [Request(prompt) for prompt in prompts]}
        workloads["At temperature 0.7"] = [Request(prompt, 0.7) for prompt in prompts]
        compare(engines, workloads | {"Extraction": extractions})


def measure_loss(options: argparse.Namespace) -> None:
    """A high temperature defeats prompt lookup, and a model cannot gain by drafting for itself."""
    model = smollm2.fetch("135M")
    settings: dict[str, list[object]] = {NO_DRAFTS: ["--no-drafts"], DEFAULT: []}
    settings["Lockstep, its own draft model"] = ["--draft-model", model]
    with contextlib.ExitStack() as stack:
        servers = {
            name: stack.enter_context(turns.serve(options.build, model, options.threads, flags))
            for name, flags in settings.items()
        }
        print("\n## SmolLM2 135M, where drafts cannot gain\n")
        for sample_count in (1, 8):
            seconds: dict[str, list[float]] = {name: [] for name in servers}
            for turn in range(2 * turns.TURN_COUNT):
                generation: dict[str, Any] = {"prompt": {"text": PROMPTS[turn % len(PROMPTS)]}}
                generation |= {"n": sample_count, "min_tokens": 24, "max_tokens": 24}
                generation |= {"temperature": 1.2, "seed": turn}
                for name, server in servers.items():
                    start = time.perf_counter()
                    server.generate(generation)
                    seconds[name].append(time.perf_counter() - start)
            plain = seconds.pop(NO_DRAFTS)
            for name, own in seconds.items():
                gains = [slow / fast for slow, fast in zip(plain, own, strict=True)]
                text = f"{name}, batches of {sample_count}: {turns.describe(gains)}"
                verdict(f"{text}; target {LEAST_SPEED_SHARE}", median(gains) >= LEAST_SPEED_SHARE)


def main() -> None:
    parts = {"gain": measure_gain, "loss": measure_loss}
    parser = make_parser("drafts", __doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--requests", type=positive, default=len(PROMPTS), help="of free text")
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--no-peers", action="store_true", help="leave out llama.cpp")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
