"""What MXFP4 weights, each precision and each KV type cost SmolLM2, in perplexity and divergence.

The text is the language reference that comes with Python, unless --text names another.
"""

import importlib
import math
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from benchmarks import smollm2
from benchmarks.llama_cpp import LlamaCpp
from benchmarks.options import make_parser, positive

CHUNK_TOKEN_COUNT = 512
# Weights: the flags of `lockstep convert`.
CONVERSIONS = {"MXFP4": [], "MXFP4, attention in BF16": ["--keep-attention"]}
# Weights, precision and KV type.
SETTINGS = [
    ("BF16", "fp32", "fp32"),
    ("BF16", "fp32", "bf16"),
    ("BF16", "fp32", "int8"),
    ("MXFP4, attention in BF16", "fp32", "fp32"),
    ("MXFP4", "fp32", "fp32"),
    ("MXFP4", "int8", "fp32"),
    ("MXFP4", "int8", "bf16"),
    ("MXFP4", "int8", "int8"),
]
ROUNDING_PRECISIONS = ["bf16-hopper", "bf16-ampere", "bf16", "fp16"]


def read_text(path: Path | None) -> str:
    if path:
        return path.read_text(encoding="utf-8-sig")
    topics = importlib.import_module("pydoc_data.topics").topics
    return "\n".join(topics[name] for name in sorted(topics))


def choose_chunks(model: Path, text: str, count: int) -> list[list[int]]:
    """Spread evenly over the text."""
    tokens = Tokenizer.from_file(str(model / "tokenizer.json")).encode(text).ids
    step = len(tokens) // count
    if step < CHUNK_TOKEN_COUNT:
        sys.exit(f"the text has {len(tokens)} tokens, too few for {count} chunks")
    return [tokens[index * step :][:CHUNK_TOKEN_COUNT] for index in range(count)]


def measure(build: Path, model: Path, precision: str, kv: str, chunks: list[list[int]]) -> float:
    command = [str(build / "test-bin" / "perplexity"), str(model), precision, kv]
    ids = " ".join(str(token) for chunk in chunks for token in chunk)
    return float(subprocess.check_output([*command, str(len(chunks[0]))], input=ids, text=True))


def measure_transformers(model: Path, chunks: list[list[int]]) -> float:
    loaded = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    with torch.no_grad():
        batches = (torch.tensor([chunk]) for chunk in chunks)
        return math.exp(sum(loaded(ids, labels=ids).loss.item() for ids in batches) / len(chunks))


def report(build: Path, model: Path, chunks: list[list[int]], scratch: Path) -> None:
    folders = {"BF16": model}
    for name, flags in CONVERSIONS.items():
        folders[name] = scratch / name
        command = [str(build / "bin" / "lockstep"), "convert", "--model", str(model), *flags]
        subprocess.check_output([*command, "--to", "mxfp4", "--out", str(folders[name])])
    print("| Weights | MB | Precision | KV type | Perplexity |\n|---|---|---|---|---|")
    print(f"| BF16, in transformers | | fp32 | fp32 | {measure_transformers(model, chunks):.3f} |")
    for name, precision, kv in SETTINGS:
        megabytes = (folders[name] / "model.safetensors").stat().st_size / 1e6
        perplexity = measure(build, folders[name], precision, kv, chunks)
        print(f"| {name} | {megabytes:.0f} | {precision} | {kv} | {perplexity:.3f} |", flush=True)


def report_divergence(build: Path, model: Path, tokens: list[int]) -> None:
    print("\n| Precision | KL divergence from fp32 | Prefill time over fp32's |\n|---|---|---|")
    command = [str(build / "test-bin" / "precision-costs"), str(model), *ROUNDING_PRECISIONS]
    print(subprocess.check_output(command, input=" ".join(map(str, tokens)), text=True))


def report_gguf(build: Path, gguf: Path, mix: str, chunks: list[list[int]]) -> None:
    fp32, int8 = (measure(build, gguf, mode, "fp32", chunks) for mode in ("fp32", "int8"))
    megabytes = gguf.stat().st_size / 1e6
    print(
        f"| {mix} | {megabytes:.0f} | {fp32:.3f} | {int8:.3f} | {int8 / fp32 - 1:+.2%} |",
        flush=True,
    )


def main() -> None:
    parser = make_parser("perplexity", __doc__)
    parser.add_argument(
        "--sizes", nargs="+", choices=smollm2.SIZES, default=["135M", "360M"], help="of SmolLM2"
    )
    parser.add_argument("--text", type=Path, metavar="FILE", help="in UTF-8")
    parser.add_argument(
        "--chunks", type=positive, default=8, metavar="N", help=f"of {CHUNK_TOKEN_COUNT} tokens"
    )
    parser.add_argument(
        "--mixes", nargs="+", metavar="NAME", help="run only GGUF files, such as Q4_K_M"
    )
    options = parser.parse_args()
    try:
        text = read_text(options.text)
    except (OSError, UnicodeError) as error:
        parser.error(f"{options.text}: {error}")
    source = options.text or f"the reference of Python {platform.python_version()}"
    options.cache.mkdir(parents=True, exist_ok=True)
    for size in options.sizes:
        model = smollm2.fetch(size)
        chunks = choose_chunks(model, text, options.chunks)
        print(f"\n## SmolLM2 {size}: {len(chunks)} chunks of {source}\n")
        if options.mixes:
            print("| GGUF file | MB | fp32 | int8 | Difference |\n|---|---|---|---|---|")
            for mix in options.mixes:
                report_gguf(
                    options.build, LlamaCpp(options.cache).quantize(model, mix), mix, chunks
                )
            continue
        with tempfile.TemporaryDirectory(dir=options.cache) as scratch:
            report(options.build, model, chunks, Path(scratch))
        report_divergence(options.build, model, chunks[0])


if __name__ == "__main__":
    main()
