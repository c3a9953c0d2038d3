"""Measures Lockstep through its command line: both services, gRPC and sampling included."""

import contextlib
import json
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from benchmarks.timings import peak_memory_bytes
from benchmarks.workload import DECODE_TOKEN_COUNT, PREFILL_TOKEN_COUNT, Speeds


@dataclass(frozen=True)
class Measurement:
    speeds: Speeds
    peak_memory_bytes: int


def _counting_prompt(model: Path, token_count: int) -> str:
    """A model goes on counting, where it might end another text early."""
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    text = ", ".join(str(number) for number in range(1, token_count))
    return text[: tokenizer.encode(text).offsets[token_count - 1][1]]


def read_bytes_per_second(build: Path, thread_count: int) -> float:
    """The machine's limit, for plain sequential reads."""
    return float(subprocess.check_output([build / "test-bin/read-bandwidth", str(thread_count)]))


def measure(
    lockstep: Path, model: Path, flags: list[str], thread_count: int, gguf: Path | None = None
) -> Measurement:
    """With `gguf`, that file runs, and `model` only gives the tokenizer."""
    # Random tokens, as llama-bench has: a text of few distinct ones would reach few experts.
    tokens = random.Random(0).choices(range(100, 40_000), k=PREFILL_TOKEN_COUNT)
    prefill = {"prompt_token_ids": tokens, "max_tokens": 1}
    # The first token is the prefill's.
    decode = {
        "prompt": _counting_prompt(model, 11),
        "raw": True,
        "max_tokens": DECODE_TOKEN_COUNT + 1,
    }
    with tempfile.TemporaryDirectory() as folder:
        batch = Path(folder) / "batch.jsonl"
        batch.write_text("".join(f"{json.dumps(line)}\n" for line in (prefill, prefill, decode)))
        command = [str(lockstep), "generate", "--model", str(gguf or model), "--batch", str(batch)]
        command += [*flags, "--max-batch", "1", "--threads", str(thread_count)]
        command += ["--no-drafts", "--no-prefix-cache"]  # Every token is to be computed, singly.
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            replies, peak_bytes = [], 0
            for line in process.stdout or []:
                replies.append(json.loads(line))
                with contextlib.suppress(IndexError):  # After its last line it may have ended.
                    peak_bytes = peak_memory_bytes(process.pid)
    if process.returncode != 0:
        sys.exit(f"lockstep failed: {replies}")
    prefill_seconds = replies[1]["prefill_seconds"]
    counts = (replies[1]["prompt_token_count"], len(replies[2]["token_ids"]) - 1)
    if counts != (PREFILL_TOKEN_COUNT, DECODE_TOKEN_COUNT):
        sys.exit(
            f"lockstep ran {counts[0]} prompt tokens and decoded {counts[1]}: not the workload"
        )
    return Measurement(
        speeds=Speeds(
            prefill=PREFILL_TOKEN_COUNT / prefill_seconds,
            decode=DECODE_TOKEN_COUNT / replies[2]["decode_seconds"],
        ),
        peak_memory_bytes=peak_bytes,
    )
