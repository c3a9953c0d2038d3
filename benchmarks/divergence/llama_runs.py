"""Greedy decoding in llama-server, from an F16 GGUF, with a slot for each request of a batch."""

import functools
import math
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import llama_server
from benchmarks.divergence.runs import Configuration, Output, Run, Store, Sweep, Workload
from benchmarks.llama_cpp import PACKAGE_VERSION, LlamaCpp


def _complete(server: llama_server.LlamaServer, max_token_count: int, prompt: list[int]) -> Output:
    request = {"prompt": prompt, "n_predict": max_token_count, "return_tokens": True}
    request |= {"temperature": 0, "samplers": ["temperature"], "n_probs": 1}
    # A reused prefix would be a second cause of differences, beside the batch and the threads.
    reply = server.post("/completion", request | {"cache_prompt": False})
    steps = reply["completion_probabilities"]
    return Output(reply["tokens"], [math.exp(step["logprob"]) for step in steps])


def sweep(
    store: Store, cache: Path, workload: Workload, configurations: list[Configuration]
) -> Sweep:
    flags = ["--flash-attn", "on", "--cache-ram", "0", "--poll", "0"]
    flags += ["--gpu-layers", "all" if workload.device == "cuda" else "0"]

    @functools.cache
    def prepare() -> tuple[Path, Path]:
        peer = LlamaCpp(cache)
        return peer.build("llama-server", workload.device), peer.convert(workload.model, "f16")

    def generate(configuration: Configuration) -> Run:
        with (
            ThreadPoolExecutor(configuration.batch_size) as clients,
            llama_server.serve(
                *prepare(),
                slot_count=configuration.batch_size,
                slot_token_count=max(map(len, workload.prompts)) + workload.max_token_count + 1,
                thread_count=configuration.thread_count,
                flags=flags,
            ) as server,
        ):
            start = time.monotonic()
            complete = functools.partial(_complete, server, workload.max_token_count)
            return Run(list(clients.map(complete, workload.prompts)), time.monotonic() - start)

    name, settings = "llama.cpp F16", [PACKAGE_VERSION, flags]
    runs = {
        each: store.run(f"{name} at {each}", workload, settings, functools.partial(generate, each))
        for each in configurations
    }
    return Sweep(name, runs, list(runs.values()))
