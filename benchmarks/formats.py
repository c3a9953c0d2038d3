"""Decode speed against perplexity, for Lockstep and llama.cpp in each weight format.

Both engines score the same tokens in llama-perplexity's way: the second half of each chunk.
"""

import argparse
import math
import os
import tempfile
from pathlib import Path
from statistics import median

from tokenizers import Tokenizer

from benchmarks import perplexity, smollm2, svg_plot, turns
from benchmarks.llama_cpp import LlamaCpp
from benchmarks.options import make_parser, positive
from benchmarks.perplexity import CHUNK_TOKEN_COUNT
from benchmarks.verdicts import print_table
from benchmarks.workload import DECODE_TOKEN_COUNT

SIXTEEN_BITS = "16 bits"
MIXES = ["Q8_0", "Q6_K", "Q4_K_M", "IQ4_XS"]
LOCKSTEP, LLAMA = "Lockstep", "llama.cpp"


def second_half_perplexity(build: Path, model: Path, chunks: list[list[int]]) -> float:
    """A token's score does not depend on later tokens, so the first half's can be subtracted."""

    def loss(token_count: int) -> float:
        starts = [chunk[:token_count] for chunk in chunks]
        return (token_count - 1) * math.log(
            perplexity.measure(build, model, "auto", "fp32", starts)
        )

    unscored_count = CHUNK_TOKEN_COUNT // 2 + 1
    scored_loss = loss(CHUNK_TOKEN_COUNT) - loss(unscored_count)
    return math.exp(scored_loss / (CHUNK_TOKEN_COUNT - unscored_count))


def decode_speed(options: argparse.Namespace, model: Path) -> float:
    count = DECODE_TOKEN_COUNT + 1  # The first token is the prefill's.
    with turns.serve(options.build, model, options.threads, ["--no-drafts"]) as server:
        generation = {"prompt": {"text": "Once"}, "min_tokens": count, "max_tokens": count}
        return DECODE_TOKEN_COUNT / float(server.generate(generation).summary.times.decode_seconds)


def measure(
    options: argparse.Namespace, peer: LlamaCpp, name: str, text: Path
) -> dict[str, svg_plot.Point]:
    """Each engine's perplexity and speed. In 16 bits, Lockstep has BF16 and llama.cpp F16."""
    model = smollm2.fetch(options.size)
    gguf = peer.convert(model, "f16") if name == SIXTEEN_BITS else peer.quantize(model, name)
    own = None if name == SIXTEEN_BITS else gguf
    os.sync()  # Writing it out would compete with the first round.
    rounds = [
        (
            decode_speed(options, own or model),
            peer.measure_decode(gguf, options.threads),
        )
        for _ in range(options.rounds)
    ]
    ours, theirs = map(median, zip(*rounds, strict=True))
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokens = tokenizer.encode(text.read_text(encoding="utf-8")).ids
    chunks = [tokens[i * CHUNK_TOKEN_COUNT :][:CHUNK_TOKEN_COUNT] for i in range(options.chunks)]
    return {
        LOCKSTEP: (second_half_perplexity(options.build, own or model, chunks), ours),
        LLAMA: (peer.perplexity(gguf, text, options.chunks, CHUNK_TOKEN_COUNT), theirs),
    }


def draw(path: Path, size: str, points: dict[str, dict[str, svg_plot.Point]]) -> None:
    lines = {engine: [each[engine] for each in points.values()] for engine in (LOCKSTEP, LLAMA)}
    perplexities, speeds = zip(*lines[LOCKSTEP], *lines[LLAMA], strict=True)
    step = math.ceil((max(perplexities) - min(perplexities)) * 2.5) / 10
    ends = range(math.floor(min(perplexities) / step), math.ceil(max(perplexities) / step + 1.5))
    marks = {point: name for name, each in points.items() for point in each.values()}
    panel = svg_plot.Panel(
        f"SmolLM2 {size}: decode, tokens a second",
        "Perplexity (lower is better)",
        svg_plot.Axis([round(step * index, 1) for index in ends]),
        svg_plot.linear_axis(1.1 * max(speeds)),
        lines,
        marks,
    )
    svg_plot.write(path, [panel])


def main() -> None:
    parser = make_parser("formats", __doc__)
    parser.add_argument("--size", choices=smollm2.SIZES, default="1.7B", help="of SmolLM2")
    parser.add_argument("--mixes", nargs="+", default=MIXES, metavar="NAME", help="GGUF types")
    parser.add_argument("--chunks", type=positive, default=4, help=f"of {CHUNK_TOKEN_COUNT} tokens")
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="write an SVG here")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    peer = LlamaCpp(options.cache)
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder) / "text"
        text.write_text(perplexity.read_text(None)[: 20_000 * options.chunks], encoding="utf-8")
        names = [SIXTEEN_BITS, *options.mixes]
        points = {name: measure(options, peer, name, text) for name in names}
    rows = [
        [name, *(text for x, y in each.values() for text in (f"{y:.1f}", f"{x:.3f}"))]
        for name, each in points.items()
    ]
    header = [f"{LOCKSTEP}, tokens a second", "Perplexity", f"{LLAMA}, tokens a second"]
    print_table(["Weights", *header, "Perplexity"], rows)
    if options.plot:
        draw(options.plot, options.size, points)


if __name__ == "__main__":
    main()
