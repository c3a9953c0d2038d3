"""The part of the CPU benchmark that runs one quantized GGUF file in Lockstep and in llama.cpp."""

import argparse
import os
from pathlib import Path
from statistics import median

from benchmarks import lockstep_cli, random_ggufs, smollm2
from benchmarks.llama_cpp import LlamaCpp
from benchmarks.workload import (
    DECODE_TOKEN_COUNT,
    PREFILL_TOKEN_COUNT,
    Speeds,
    kv_cache_bytes,
    spread,
)

# Mix: how many times as fast as llama.cpp Lockstep is to be.
TARGETS = {
    "Q4_K_M": Speeds(prefill=1.5, decode=1.3),
    "Q8_0": Speeds(prefill=1.15, decode=1.15),
    "IQ4_XS": Speeds(prefill=1.15, decode=1.15),
}
MEMORY_SHARE_TARGET = 1.1
OTHER_FAMILIES_TARGET = Speeds(prefill=1.2, decode=1.2)


def compare(
    options: argparse.Namespace, peer: LlamaCpp, title: str, gguf: Path, target: Speeds
) -> tuple[float, int]:
    """Returns Lockstep's decode speed and its peak memory. The tokenizer must be SmolLM2's."""
    model = smollm2.fetch("135M")
    os.sync()  # Writing it out would compete with the first round.
    ours, theirs = [], []
    for _ in range(options.rounds):
        lockstep = options.build / "bin" / "lockstep"
        ours.append(lockstep_cli.measure(lockstep, model, [], options.threads, gguf))
        theirs.append(peer.measure(gguf, options.threads))

    print(f"\n## {title}")
    print(f"\n{options.threads} threads: median (range) of {options.rounds} rounds\n")
    print(f"| Tokens a second | Decode {DECODE_TOKEN_COUNT} | Prefill {PREFILL_TOKEN_COUNT} |")
    print("|---|---|---|")
    medians = []
    for name, all_ in (("Lockstep int8", [each.speeds for each in ours]), ("llama.cpp", theirs)):
        decode, prefill = [each.decode for each in all_], [each.prefill for each in all_]
        medians.append(Speeds(prefill=median(prefill), decode=median(decode)))
        print(f"| {name} | {spread(decode)} | {spread(prefill)} |")
    print()
    for phase in ("decode", "prefill"):
        own, other, least = (getattr(each, phase) for each in (*medians, target))
        verdict = "met" if own / other >= least else "MISSED"
        print(f"- Lockstep's {phase} is {own / other:.2f} times as fast; target {least}: {verdict}")
    return medians[0].decode, max(each.peak_memory_bytes for each in ours)


def run_shapes(options: argparse.Namespace, peer: LlamaCpp, name: str) -> None:
    gguf = random_ggufs.fetch(options.cache, peer, name)
    title = f"{name}'s shapes with random weights in Q4_K_M"
    _, peak_bytes = compare(options, peer, title, gguf, OTHER_FAMILIES_TARGET)
    size_bytes = gguf.stat().st_size
    print(f"- Peak memory is {peak_bytes / size_bytes:.2f} times the file", flush=True)


def run_smollm2(options: argparse.Namespace, peer: LlamaCpp, size: str, mix: str) -> None:
    model = smollm2.fetch(size)
    gguf = peer.quantize(model, mix)
    decode, peak_bytes = compare(options, peer, f"SmolLM2 {size} in {mix}", gguf, TARGETS[mix])
    size_bytes = gguf.stat().st_size
    read = size_bytes * decode
    bandwidth = median(
        lockstep_cli.read_bytes_per_second(options.build, options.threads)
        for _ in range(options.rounds)
    )
    print(
        f"- Decode reads {size_bytes / 1e6:.0f} MB a token at {read / 1e9:.1f} GB/s, "
        f"{100 * read / bandwidth:.0f}% of the measured {bandwidth / 1e9:.1f} GB/s"
    )
    share = (peak_bytes - kv_cache_bytes(model, PREFILL_TOKEN_COUNT)) / size_bytes
    print(
        f"- Peak memory without the KV cache is {share:.2f} times the file; "
        f"target {MEMORY_SHARE_TARGET}: {'met' if share <= MEMORY_SHARE_TARGET else 'MISSED'}",
        flush=True,
    )
