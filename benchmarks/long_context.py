"""The part of the CPU benchmark in which attention reads as many bytes as the weights do."""

import argparse
import random
from pathlib import Path
from statistics import median

from benchmarks import lockstep_cli, turns
from benchmarks.llama_cpp import LlamaCpp
from benchmarks.verdicts import print_table
from benchmarks.workload import DECODE_TOKEN_COUNT, Speeds, kv_cache_bytes, spread

TOKEN_COUNT = 6000
KV_TYPES = {"fp32": "Lockstep", "bf16": "Lockstep, KV cache in BF16"}
PEER = "llama.cpp F16, KV cache in F16"
# The bytes of a weight, and of an element of a key or a value.
SIZES_BYTES = {KV_TYPES["fp32"]: (1.5, 4), KV_TYPES["bf16"]: (1.5, 2), PEER: (2, 2)}


def measure(options: argparse.Namespace, model: Path, kv_type: str) -> Speeds:
    tokens = random.Random(0).choices(range(100, 40_000), k=TOKEN_COUNT)
    count = DECODE_TOKEN_COUNT + 1  # The first token is the prefill's.
    flags = ["--kv-type", kv_type, "--no-drafts", "--no-certified-head"]
    with turns.serve(options.build, model, options.threads, flags) as server:
        generation = {"prompt": {"token_ids": {"ids": tokens}}}
        times = server.generate(
            generation | {"min_tokens": count, "max_tokens": count}
        ).summary.times
    return Speeds(TOKEN_COUNT / times.prefill_seconds, DECODE_TOKEN_COUNT / times.decode_seconds)


def run(options: argparse.Namespace, peer: LlamaCpp | None, model: Path) -> None:
    speeds: dict[str, list[Speeds]] = {}
    bandwidths = []
    for _ in range(options.rounds):
        bandwidths.append(lockstep_cli.read_bytes_per_second(options.build, options.threads))
        for kv_type, name in KV_TYPES.items():
            speeds.setdefault(name, []).append(measure(options, model, kv_type))
        if peer:
            gguf = peer.convert(model, "f16")
            speeds.setdefault(PEER, []).append(peer.measure_at(gguf, options.threads, TOKEN_COUNT))

    weight_count = sum(file.stat().st_size for file in model.glob("*.safetensors")) / 2
    rows = []
    for name, rounds in speeds.items():
        weight_bytes, kv_bytes = SIZES_BYTES[name]
        read_bytes = weight_count * weight_bytes + kv_cache_bytes(model, TOKEN_COUNT) / 4 * kv_bytes
        decode = [each.decode for each in rounds]
        share = read_bytes * median(decode) / median(bandwidths)
        prefill = spread([each.prefill for each in rounds])
        rows.append([name, spread(decode), prefill, f"{read_bytes / 1e6:.0f}", f"{share:.0%}"])
    print()
    header = [f"At {TOKEN_COUNT} tokens", "Decode", "Prefill", "MB a token"]
    print_table([*header, f"Share of {median(bandwidths) / 1e9:.1f} GB/s"], rows)
