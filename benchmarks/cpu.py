"""Lockstep beside llama.cpp on the CPU: decode, prefill, read bandwidth and peak memory.

The engines take turns within each round, so that a noisy machine slows them alike.
"""

import argparse
import os
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks import (
    lockstep_cli,
    long_context,
    quantized,
    random_ggufs,
    random_gpt_oss,
    smollm2,
    turns,
)
from benchmarks.llama_cpp import LlamaCpp
from benchmarks.options import make_parser, positive
from benchmarks.verdicts import verdict
from benchmarks.workload import (
    DECODE_TOKEN_COUNT,
    PREFILL_TOKEN_COUNT,
    Speeds,
    kv_cache_bytes,
    spread,
)

GPT_OSS = "gpt-oss"
FP32, INT8, WHOLE_HEAD = "Lockstep fp32", "Lockstep int8", "Lockstep fp32, whole head"
PLAIN = "Lockstep fp32, whole head, not packed"
FLAGS = {FP32: [], WHOLE_HEAD: ["--no-certified-head"], INT8: ["--precision", "int8"]}
FLAGS[PLAIN] = ["--no-certified-head", "--no-packed-weights"]
# The GGUF type of all but gpt-oss's experts, which stay in MXFP4.
PEERS_16_BIT = {"llama.cpp F16": "f16", "llama.cpp BF16": "bf16"}
PEER_8_BIT = {"llama.cpp Q8_0": "q8_0"}

EXTRA_MEMORY_TARGET_MEGABYTES = 150
MEMORY_SHARE_TARGET = 1.1
PACKED_MEMORY_SHARE_TARGET = 0.85
CERTIFIED_HEAD_TARGET = 1.07
PACKING_TARGET = 1.25


@dataclass(frozen=True)
class Case:
    title: str
    model: Path
    ours: list[str]
    peers: dict[str, str]
    compared: str  # Which of ours must beat the best 16-bit peer.
    speedup_target: Speeds
    bandwidth_target_percent: int
    token_read_bytes: int
    memory_target_bytes: float  # Without the KV cache.


@dataclass
class Rounds:
    speeds: dict[str, list[Speeds]] = field(default_factory=dict)
    read_bytes_per_second: list[float] = field(default_factory=list)
    peak_memory_bytes: int = 0
    head_gains: list[float] = field(default_factory=list)
    packing_gains: list[float] = field(default_factory=list)


def size_bytes(model: Path) -> int:
    return sum(file.stat().st_size for file in model.glob("*.safetensors"))


def dense_case(size: str) -> Case:
    model = smollm2.fetch(size)
    return Case(
        title=f"SmolLM2 {size}",
        model=model,
        ours=[FP32, PLAIN],
        peers=PEERS_16_BIT | PEER_8_BIT,
        compared=FP32,
        speedup_target=Speeds(prefill=1.2, decode=1.6),
        bandwidth_target_percent=85,
        token_read_bytes=size_bytes(model),  # The head is tied to the embedding.
        memory_target_bytes=max(
            PACKED_MEMORY_SHARE_TARGET * size_bytes(model),
            0.75 * size_bytes(model) + 1e6 * EXTRA_MEMORY_TARGET_MEGABYTES,
        ),
    )


def fitting_layer_count(cache: Path) -> int:
    """llama.cpp repacks the experts beside their file, and each peer has a file of its own."""
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    kept_bytes = sum(file.stat().st_size for file in cache.glob("random-gpt-oss-*.gguf"))
    kept_bytes += sum(map(size_bytes, cache.glob("random-gpt-oss-*/")))
    room_bytes = min(memory_bytes / 1.5, (shutil.disk_usage(cache).free + kept_bytes) / 3.5)
    counts = random_gpt_oss.LAYER_COUNTS
    fitting = [n for n in counts if random_gpt_oss.SIZE_BYTES * n / counts[0] <= room_bytes]
    if not fitting:
        sys.exit("gpt-oss needs 6 GB of memory and 13 GB of disk even with 6 layers")
    return fitting[0]


def gpt_oss_case(cache: Path, layer_count: int | None) -> Case:
    layer_count = layer_count or fitting_layer_count(cache)
    model = random_gpt_oss.fetch(cache, layer_count)
    real_count = random_gpt_oss.LAYER_COUNTS[0]
    cut = f", cut to {layer_count} of {real_count} layers and that share of the vocabulary"
    return Case(
        title=f"gpt-oss-20b's shapes with random weights{cut if layer_count < real_count else ''}",
        model=model,
        ours=[FP32, WHOLE_HEAD, PLAIN, INT8],
        peers=PEERS_16_BIT,
        compared=INT8,
        speedup_target=Speeds(prefill=1, decode=1),
        bandwidth_target_percent=65,
        token_read_bytes=random_gpt_oss.read_bytes(model),
        memory_target_bytes=MEMORY_SHARE_TARGET * size_bytes(model),
    )


def run_rounds(options: argparse.Namespace, peer: LlamaCpp | None, case: Case) -> Rounds:
    ggufs = {name: peer.convert(case.model, kind) for name, kind in case.peers.items() if peer}
    os.sync()  # Writing them out would compete with the first round.
    lockstep = options.build / "bin" / "lockstep"
    rounds = Rounds(speeds={name: [] for name in (*case.ours, *ggufs)})
    for number in range(1, options.rounds + 1):
        print(f"Round {number} of {options.rounds}", file=sys.stderr)
        bandwidth = lockstep_cli.read_bytes_per_second(options.build, options.threads)
        rounds.read_bytes_per_second.append(bandwidth)
        for name in case.ours:
            ours = lockstep_cli.measure(lockstep, case.model, FLAGS[name], options.threads)
            rounds.speeds[name].append(ours.speeds)
            if name != PLAIN:
                rounds.peak_memory_bytes = max(rounds.peak_memory_bytes, ours.peak_memory_bytes)
        if turns.fits(size_bytes(case.model)):
            setup = (options.build, case.model, options.threads)
            rounds.packing_gains += turns.decode_gains(*setup, "packed_weights")
            rounds.head_gains += turns.decode_gains(*setup, "certified_head")
        elif WHOLE_HEAD in case.ours:
            certified, whole = (rounds.speeds[name][-1].decode for name in (FP32, WHOLE_HEAD))
            rounds.head_gains.append(certified / whole)
        for name, gguf in ggufs.items():
            assert peer
            rounds.speeds[name].append(peer.measure(gguf, options.threads))
    return rounds


def report(case: Case, rounds: Rounds) -> None:
    decode = {name: [each.decode for each in all_] for name, all_ in rounds.speeds.items()}
    prefill = {name: [each.prefill for each in all_] for name, all_ in rounds.speeds.items()}
    print(f"| Tokens a second | Decode {DECODE_TOKEN_COUNT} | Prefill {PREFILL_TOKEN_COUNT} |")
    print("|---|---|---|")
    for name in rounds.speeds:
        print(f"| {name} | {spread(decode[name])} | {spread(prefill[name])} |")
    print()

    for phase, speeds in (("decode", decode), ("prefill", prefill)):
        if not PEERS_16_BIT.keys() <= speeds.keys():
            break
        best, name = max((median(speeds[name]), name) for name in PEERS_16_BIT)
        ratio = median(speeds[case.compared]) / best
        target = getattr(case.speedup_target, phase)
        verdict(
            f"{case.compared} {phase} is {ratio:.2f} times {name}; target {target}", ratio >= target
        )

    for name, gains, target in (
        ("the certified head", rounds.head_gains, CERTIFIED_HEAD_TARGET),
        ("packed weights", rounds.packing_gains, PACKING_TARGET),
    ):
        if gains:
            text = f"With {name}, decode is {turns.describe(gains)}; target {target}"
            verdict(text, median(gains) >= target)

    read = case.token_read_bytes * median(decode[PLAIN])
    bandwidth = median(rounds.read_bytes_per_second)
    percent = 100 * read / bandwidth
    verdict(
        f"{PLAIN}: decode reads {case.token_read_bytes / 1e6:.0f} MB a token at "
        f"{read / 1e9:.1f} GB/s, {percent:.0f}% of the measured {bandwidth / 1e9:.1f} GB/s; "
        f"target {case.bandwidth_target_percent}%",
        percent >= case.bandwidth_target_percent,
    )

    checkpoint = size_bytes(case.model)
    kv = kv_cache_bytes(case.model, PREFILL_TOKEN_COUNT)
    held = rounds.peak_memory_bytes - kv
    verdict(
        f"Peak memory is {rounds.peak_memory_bytes / 1e6:.0f} MB: the KV cache's {kv / 1e6:.0f}"
        f", and {held / checkpoint:.2f} times the checkpoint's {checkpoint / 1e6:.0f}; "
        f"target {case.memory_target_bytes / checkpoint:.2f}",
        held <= case.memory_target_bytes,
    )


def main() -> None:
    parser = make_parser("cpu", __doc__)
    parser.add_argument(
        "--models",
        nargs="+",
        choices=[*smollm2.SIZES, GPT_OSS, *random_ggufs.SHAPES],
        default=["135M", "1.7B", GPT_OSS, "Qwen3.5-0.8B", "Gemma-4-E2B"],
        help="sizes of SmolLM2, or other models' shapes; gpt-oss-20b's take up to 42 GB of disk",
    )
    parser.add_argument(
        "--layers",
        type=int,
        choices=random_gpt_oss.LAYER_COUNTS,
        help="of gpt-oss (default: as many as memory and disk allow)",
    )
    parser.add_argument(
        "--mixes",
        nargs="+",
        choices=quantized.TARGETS,
        help="run SmolLM2 from GGUF files with these mixes of types, in both engines",
    )
    parser.add_argument(
        "--long",
        nargs="*",
        choices=smollm2.SIZES,
        default=["135M"],
        help=f"those of --models that also run with {long_context.TOKEN_COUNT} tokens",
    )
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--llama-bench", type=Path, help="use this llama-bench and build none")
    parser.add_argument("--no-peers", action="store_true", help="leave out llama.cpp")
    options = parser.parse_args()
    if options.llama_bench and not options.llama_bench.is_file():
        parser.error(f"{options.llama_bench}: no such file")

    options.cache.mkdir(parents=True, exist_ok=True)
    llama_bench = options.llama_bench and options.llama_bench.resolve()
    peer = None if options.no_peers else LlamaCpp(options.cache, llama_bench)
    if options.mixes:
        if peer is None:
            parser.error("--mixes needs llama.cpp, to make the files")
        for size in (name for name in options.models if name in smollm2.SIZES):
            for mix in options.mixes:
                quantized.run_smollm2(options, peer, size, mix)
        return
    for name in options.models:
        if name in random_ggufs.SHAPES:
            if peer is None:
                print(f"{name} is left out, since llama.cpp makes its file", file=sys.stderr)
            else:
                quantized.run_shapes(options, peer, name)
            continue
        case = gpt_oss_case(options.cache, options.layers) if name == GPT_OSS else dense_case(name)
        rounds = run_rounds(options, peer, case)
        print(f"\n## {case.title}")
        print(f"\n{options.threads} threads: median (range) of {options.rounds} rounds\n")
        report(case, rounds)
        if name in options.long:
            long_context.run(options, peer, case.model)


if __name__ == "__main__":
    main()
