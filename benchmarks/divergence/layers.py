"""How far the 16-bit modes stray from FP32, layer by layer, as layer_errors.cc measures it."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from benchmarks.divergence.runs import Run, Store, Workload, hash_file

MAX_TOKEN_COUNT = 256  # Each layer's error takes a pass of its own.


@dataclass(frozen=True)
class Errors:
    layers: list[float]  # Relative, of the residual.
    margin: float  # In logits.
    margin_with_fp32_head: float


def choose_text(workload: Workload, reference: Run) -> list[int]:
    """The first prompts, each followed by its answer."""
    pairs = zip(workload.prompts, reference.outputs, strict=True)
    tokens = [token for prompt, output in pairs for token in prompt + output.token_ids]
    return tokens[:MAX_TOKEN_COUNT]


def measure(
    store: Store, build: Path, workload: Workload, precision: str, text: list[int]
) -> Errors:
    program = build / "test-bin" / "layer-errors"

    def run() -> object:
        command = [str(program), str(workload.model), workload.device, precision]
        return json.loads(
            subprocess.check_output(command, input=" ".join(map(str, text)), text=True)
        )

    title = f"the layers in {precision}"
    return Errors(**store.value(title, workload, [hash_file(program), text], run))
