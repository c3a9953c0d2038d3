"""Greedy decoding in `lockstep generate --batch`."""

import dataclasses
import json
import math
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.divergence.measures import PROBABILITY_STEP_COUNT
from benchmarks.divergence.runs import (
    Configuration,
    Output,
    Run,
    Store,
    Workload,
    hash_file,
    hash_model,
)


@dataclass(frozen=True)
class Mode:
    precision: str
    margin: float | None = None  # 0 turns the gate off, and None leaves the program's default.

    def __str__(self) -> str:
        if self.precision not in ("bf16", "fp16"):
            return f"Lockstep {self.precision}"
        if self.margin == 0:
            return f"Lockstep {self.precision}, no gate"
        gate = "gate" if self.margin is None else f"gate {self.margin:g}"
        return f"Lockstep {self.precision}, {gate}"


def _output(reply: dict[str, Any]) -> Output:
    steps = [[logprob for _, logprob in step] for step in reply.get("top_logprobs", [])]
    fallbacks = reply.get("fallbacks", {})
    return Output(
        token_ids=reply["token_ids"],
        top_probabilities=[math.exp(best) for best, _ in steps],
        margins=[best - second for best, second in steps],
        digest=reply["digest"],
        margin_fallback_count=fallbacks.get("margin", 0),
        overflow_fallback_count=fallbacks.get("overflow", 0),
        fallback_seconds=fallbacks.get("seconds", 0),
    )


class Lockstep:
    def __init__(self, build: Path, cache: Path, store: Store) -> None:
        self._program = build / "bin" / "lockstep"
        self._program_hash = hash_file(self._program)
        self._cache = cache
        self._store = store

    def run(self, workload: Workload, mode: Mode, configuration: Configuration) -> Run:
        """Without logprobs, which would take the whole head at every step."""
        return self._generate(f"{mode} at {configuration}", workload, mode, configuration, [])

    def run_with_logprobs(
        self, workload: Workload, mode: Mode, configuration: Configuration
    ) -> Run:
        title = f"{mode} at {configuration}, with logprobs"
        return self._generate(title, workload, mode, configuration, ["--logprobs", "2"])

    def run_first_steps(self, workload: Workload, mode: Mode, configuration: Configuration) -> Run:
        """As far as the probabilities are compared."""
        count = min(PROBABILITY_STEP_COUNT, workload.max_token_count)
        short = dataclasses.replace(workload, max_token_count=count)
        return self.run_with_logprobs(short, mode, configuration)

    def margins_after(
        self, workload: Workload, texts: list[list[int]], configuration: Configuration
    ) -> list[float]:
        """In FP32, at the step that follows each text."""
        if not texts:
            return []
        distinct = sorted(set(map(tuple, texts)))
        forced = dataclasses.replace(workload, prompts=list(map(list, distinct)), max_token_count=1)
        outputs = self.run_with_logprobs(forced, Mode("fp32"), configuration).outputs
        margins = {text: output.margins[0] for text, output in zip(distinct, outputs, strict=True)}
        return [margins[tuple(text)] for text in texts]

    def _call(self, *arguments: str | Path, stdin: str = "") -> str:
        # A variable would set a flag that the results are not keyed by.
        variables = {
            name: value for name, value in os.environ.items() if not name.startswith("LOCKSTEP_")
        }
        result = subprocess.run(
            [self._program, *arguments],
            input=stdin,
            env=variables,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        if result.returncode != 0:
            errors = [line for line in result.stdout.splitlines() if '"error":' in line]
            sys.exit(
                "\n".join([f"lockstep {arguments[0]} failed:", result.stderr[-2000:], *errors[:3]])
            )
        return result.stdout

    def _in_mxfp4(self, model: Path) -> Path:
        folder = self._cache / f"{hash_model(model)[:16]}-mxfp4"
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            self._call("convert", "--model", model, "--to", "mxfp4", "--out", partial)
            partial.rename(folder)
        return folder

    def _generate(
        self,
        title: str,
        workload: Workload,
        mode: Mode,
        configuration: Configuration,
        more_flags: list[str],
    ) -> Run:
        flags = ["--device", workload.device, "--precision", mode.precision, *more_flags]
        flags += ["--no-drafts", "--no-prefix-cache"]  # So that a pass has the batch's size.
        flags += ["--max-tokens", str(workload.max_token_count)]
        flags += ["--max-batch", str(configuration.batch_size)]
        flags += ["--threads", str(configuration.thread_count)]
        if mode.margin is not None:
            flags += ["--margin", str(mode.margin)]

        def generate() -> Run:
            model = self._in_mxfp4(workload.model) if mode.precision == "int8" else workload.model
            batch = "".join(
                f"{json.dumps({'prompt_token_ids': ids})}\n" for ids in workload.prompts
            )
            start = time.monotonic()
            lines = self._call("generate", "--model", model, "--batch", "-", *flags, stdin=batch)
            seconds = time.monotonic() - start
            return Run([_output(json.loads(line)) for line in lines.split("\n") if line], seconds)

        return self._store.run(title, workload, [self._program_hash, flags], generate)
