"""Which runs are made, and which are compared."""

import argparse
from pathlib import Path

from transformers import AutoTokenizer

from benchmarks import svg_plot
from benchmarks.divergence import layers, llama_runs, measures, plot, report, transformers_runs
from benchmarks.divergence.lockstep_runs import Lockstep, Mode
from benchmarks.divergence.prompts import PROMPTS
from benchmarks.divergence.runs import Configuration, Run, Store, Sweep, Workload

FP32, INT8 = Mode("fp32"), Mode("int8")
EXACT_MODES = [FP32, INT8, Mode("bf16-hopper"), Mode("bf16-ampere")]
PEERS = ["llama.cpp", *(f"transformers-{precision}" for precision in transformers_runs.TYPES)]


def _both_16_bit(margin: float | None) -> tuple[Mode, Mode]:
    return Mode("bf16", margin), Mode("fp16", margin)


class Experiment:
    def __init__(self, options: argparse.Namespace, model: Path) -> None:
        self._options = options
        self._prompts = PROMPTS[: options.prompts]
        self._tokenizer = AutoTokenizer.from_pretrained(model)
        ids = [self._encode(prompt.question) for prompt in self._prompts]
        self._workload = Workload(model, options.device, ids, options.max_tokens)
        self._store = Store(options.cache / "divergence", options.fresh)
        self._lockstep = Lockstep(options.build, options.cache, self._store)

        sizes = sorted(set(options.batches))
        self._batches = [Configuration(size, options.threads) for size in sizes]
        self._largest = self._batches[-1]
        self._configurations = list(dict.fromkeys([*self._batches, Configuration(sizes[-1], 1)]))
        self._reference = self._lockstep.run_with_logprobs(self._workload, FP32, self._largest)

    def compare_margins(self, margins: list[float]) -> None:
        def run(margin: float) -> tuple[Run, Run]:
            bf16, fp16 = (
                self._lockstep.run(self._workload, mode, self._largest)
                for mode in _both_16_bit(margin)
            )
            return bf16, fp16

        print(f"\nBatch × threads: {self._largest}")
        ungated = run(0)
        trials = [report.GateTrial(f"{margin:g}", ungated, run(margin)) for margin in margins]
        report.print_gate("Margin", trials, self._reference)

    def compare_engines(self) -> None:
        print(f"\nBatch × threads: {', '.join(map(str, self._configurations))}")
        ungated, gated = _both_16_bit(0), _both_16_bit(self._options.margin)
        # A GPU would refuse the tensor-core mode of the other family.
        exact = EXACT_MODES if self._workload.device == "cpu" else [FP32, INT8]
        ours = self._sweep_lockstep([*exact, ungated[0], gated[0], ungated[1], gated[1]])
        peers = [self._sweep_peer(name) for name in self._options.peers]
        sweeps = [*ours.values(), *peers]
        report.print_sweeps(
            sweeps, [ours[mode] for mode in exact], self._accuracy_percent, self._workload.device
        )

        def pair(modes: tuple[Mode, Mode], configuration: Configuration) -> tuple[Run, Run]:
            return ours[modes[0]].runs[configuration], ours[modes[1]].runs[configuration]

        trials = [
            report.GateTrial(str(each.batch_size), pair(ungated, each), pair(gated, each))
            for each in self._batches
        ]
        report.print_gate("Batch", trials, self._reference)

        compared = {
            "Lockstep BF16 against FP16, no gate": list(trials[-1].ungated),
            "Lockstep BF16 against FP16, gate": list(trials[-1].gated),
        }
        for sweep in [*(ours[mode] for mode in (*ungated, *gated)), *peers]:
            if measures.first_differences(runs := list(sweep.runs.values())):
                compared[f"{sweep.name}, across configurations"] = runs
        margins = {name: self._flip_margins(runs) for name, runs in compared.items()}
        margins["For scale: every step of FP32"] = [
            margin for output in self._reference.outputs for margin in output.margins
        ]
        report.print_margins(margins)

        text = layers.choose_text(self._workload, self._reference)
        errors = {
            mode.precision: layers.measure(
                self._store, self._options.build, self._workload, mode.precision, text
            )
            for mode in ungated
        }
        report.print_errors(errors, len(text))

        panels = [
            plot.divergence_panel(
                _positions(list(ours.values()), peers),
                len(self._prompts),
                self._workload.max_token_count,
            ),
            plot.margin_panel(margins),
            plot.layer_panel({f"Lockstep {name}": each.layers for name, each in errors.items()}),
        ]
        svg_plot.write(self._options.plot, panels)
        print(f"The plot is in {self._options.plot}")

    def _encode(self, question: str) -> list[int]:
        chat = [{"role": "user", "content": question}]
        text = self._tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _accuracy_percent(self, run: Run) -> float:
        ids = [output.token_ids for output in run.outputs]
        texts = self._tokenizer.batch_decode(ids, skip_special_tokens=True)
        pairs = zip(self._prompts, texts, strict=True)
        return 100 * sum(prompt.is_answered_by(text) for prompt, text in pairs) / len(texts)

    def _sweep_lockstep(self, modes: list[Mode]) -> dict[Mode, Sweep]:
        """The modes take turns, so that a noisy machine slows them alike."""
        sweeps = {mode: Sweep(str(mode), {}, []) for mode in modes}
        for each in reversed(self._configurations):
            for mode, sweep in sweeps.items():
                sweep.runs[each] = self._lockstep.run(self._workload, mode, each)
                sweep.probability_runs.append(
                    self._lockstep.run_first_steps(self._workload, mode, each)
                )
        return sweeps

    def _sweep_peer(self, name: str) -> Sweep:
        if name == "llama.cpp":
            return llama_runs.sweep(
                self._store, self._options.cache, self._workload, self._configurations
            )
        precision = name.removeprefix("transformers-")
        return transformers_runs.sweep(self._store, self._workload, precision, self._configurations)

    def _flip_margins(self, runs: list[Run]) -> list[float]:
        texts = measures.texts_before_flips(self._workload.prompts, runs)
        return self._lockstep.margins_after(self._workload, texts, self._largest)


def _positions(ours: list[Sweep], peers: list[Sweep]) -> dict[str, list[int]]:
    """Of the first differences. Lockstep's flat lines would hide each other, so they are one."""
    positions = {
        sweep.name: [
            length + 1 for length in measures.first_differences(list(sweep.runs.values())).values()
        ]
        for sweep in [*ours, *peers]
    }
    flat = [sweep.name for sweep in ours if not positions[sweep.name]]
    name = "Lockstep, every mode" if len(flat) == len(ours) else "Lockstep's other modes"
    rest = {each: values for each, values in positions.items() if each not in flat}
    return {name: [], **rest} if flat else rest
