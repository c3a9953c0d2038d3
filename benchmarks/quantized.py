"""The part of the CPU benchmark that runs one quantized GGUF file in Lockstep and in llama.cpp."""

import argparse
import os
from statistics import median

from benchmarks import lockstep_cli, smollm2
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


def run(options: argparse.Namespace, peer: LlamaCpp, size: str, mix: str) -> None:
    model = smollm2.fetch(size)
    gguf = peer.quantize(model, mix)
    os.sync()  # Writing it out would compete with the first round.
    ours, theirs, bandwidths = [], [], []
    for _ in range(options.rounds):
        bandwidths.append(lockstep_cli.read_bytes_per_second(options.build, options.threads))
        lockstep = options.build / "bin" / "lockstep"
        ours.append(lockstep_cli.measure(lockstep, model, [], options.threads, gguf))
        theirs.append(peer.measure(gguf, options.threads))

    print(f"\n## SmolLM2 {size} in {mix}")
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
        own, other, target = (getattr(each, phase) for each in (*medians, TARGETS[mix]))
        verdict = "met" if own / other >= target else "MISSED"
        print(
            f"- Lockstep's {phase} is {own / other:.2f} times as fast; target {target}: {verdict}"
        )

    size_bytes = gguf.stat().st_size
    read, bandwidth = size_bytes * medians[0].decode, median(bandwidths)
    print(
        f"- Decode reads {size_bytes / 1e6:.0f} MB a token at {read / 1e9:.1f} GB/s, "
        f"{100 * read / bandwidth:.0f}% of the measured {bandwidth / 1e9:.1f} GB/s"
    )
    peak_bytes = max(each.peak_memory_bytes for each in ours)
    share = (peak_bytes - kv_cache_bytes(model, PREFILL_TOKEN_COUNT)) / size_bytes
    print(
        f"- Peak memory without the KV cache is {share:.2f} times the file; "
        f"target {MEMORY_SHARE_TARGET}: {'met' if share <= MEMORY_SHARE_TARGET else 'MISSED'}",
        flush=True,
    )
