"""Prints the results as Markdown."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import mean, median, stdev

from benchmarks.divergence import measures
from benchmarks.divergence.layers import Errors
from benchmarks.divergence.runs import Run, Sweep

PAPER_GAIN_POINTS = (12, 36)
EXTRA_TIME_TARGET_PERCENT = 4

FLAT_ON_THE_CPU = (
    "Lockstep's rows are flat by construction here: its CPU kernels sum in one order in every "
    "precision, so neither batch size nor threads can change bf16 or fp16. On a GPU those two go "
    "through cuBLASLt, which may choose another order for another batch size."
)
FLAT_ON_A_GPU = (
    "Only the exact modes are flat by construction here. Lockstep's bf16 and fp16 go through "
    "cuBLASLt, which may choose another order of sums for another batch size."
)


@dataclass(frozen=True)
class GateTrial:
    """Each pair is a run in BF16 and one in FP16."""

    label: str
    ungated: tuple[Run, Run]
    gated: tuple[Run, Run]

    @property
    def gain_points(self) -> float:
        return measures.agreement_percent(*self.gated) - measures.agreement_percent(*self.ungated)

    @property
    def redo_percent(self) -> float:
        """The time spent redoing steps, over the rest of the same runs."""
        redo = sum(output.fallback_seconds for run in self.gated for output in run.outputs)
        return 100 * redo / (sum(run.seconds for run in self.gated) - redo)

    @property
    def wall_clock_ratio(self) -> float:
        """For each token, since the gate changes the outputs and so their lengths."""
        gated, ungated = (
            sum(run.seconds for run in runs) / sum(run.token_count for run in runs)
            for runs in (self.gated, self.ungated)
        )
        return gated / ungated


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |")
    print()


def _share(count: int, total: int) -> str:
    return f"{count} ({100 * count / total:.0f}%)"


def _verdict(text: str, met: bool) -> None:
    print(f"- {text}: {'met' if met else 'MISSED'}")


def _sweep_row(sweep: Sweep, accuracy_percent: Callable[[Run], float]) -> list[object]:
    runs = list(sweep.runs.values())
    positions = [length + 1 for length in measures.first_differences(runs).values()]
    accuracies = list(map(accuracy_percent, runs))
    return [
        sweep.name,
        _share(len(positions), len(runs[0].outputs)),
        measures.differing_digest_count(runs) if runs[0].outputs[0].digest else "",
        f"{mean(positions):.0f}" if positions else "",
        f"{mean(accuracies):.1f} ± {stdev(accuracies):.1f}",
        f"{mean(run.token_count / len(run.outputs) for run in runs):.1f}"
        f" ± {measures.length_deviation(runs):.1f}",
        f"{measures.probability_deviation(sweep.probability_runs):.2g}",
    ]


def print_sweeps(
    sweeps: list[Sweep], exact: list[Sweep], accuracy_percent: Callable[[Run], float], device: str
) -> None:
    header = ["", "Prompts that diverge", "Digests differing", "First difference, mean token"]
    header += ["Accuracy, % ± SD", "Tokens ± SD", "SD of top-1 probability"]
    _table("Across configurations", header, (_sweep_row(each, accuracy_percent) for each in sweeps))
    for sweep in exact:
        count = measures.differing_digest_count(list(sweep.runs.values()))
        _verdict(f"{sweep.name} has {count} digests differing; target 0", count == 0)
    print(f"\n{FLAT_ON_THE_CPU if device == 'cpu' else FLAT_ON_A_GPU}")


def _gate_row(trial: GateTrial, reference: Run) -> list[object]:
    outputs = [output for run in trial.gated for output in run.outputs]
    redone = sum(output.margin_fallback_count for output in outputs)
    with_fp32 = [
        f"{measures.agreement_percent(ungated, reference):.0f} → "
        f"{measures.agreement_percent(gated, reference):.0f}%"
        for ungated, gated in zip(trial.ungated, trial.gated, strict=True)
    ]
    return [
        trial.label,
        f"{measures.agreement_percent(*trial.ungated):.0f} → "
        f"{measures.agreement_percent(*trial.gated):.0f}%",
        f"{trial.gain_points:+.0f}",
        *with_fp32,
        f"{100 * redone / sum(run.token_count for run in trial.gated):.1f}%",
        sum(output.overflow_fallback_count for output in outputs),
        f"{trial.redo_percent:.2f}%",
        f"{trial.wall_clock_ratio:.2f}",
    ]


def print_gate(varied: str, trials: list[GateTrial], reference: Run) -> None:
    header = [varied, "BF16 = FP16", "Gain, points", "BF16 = FP32", "FP16 = FP32", "Steps gated"]
    header += ["Overflows", "Time redoing", "Wall clock a token, gate over none"]
    rows = (_gate_row(trial, reference) for trial in trials)
    _table("Outputs that agree exactly, without the gate → with it", header, rows)
    least, most = PAPER_GAIN_POINTS
    for trial in trials:
        name = f"{varied} {trial.label}"
        absent = ", so the gain does not appear" if trial.gain_points <= 0 else ""
        _verdict(
            f"{name}: {trial.gain_points:+.0f} points{absent}; the paper has {least} to {most}",
            round(trial.gain_points) >= least,
        )
        _verdict(
            f"{name}: redoing adds {trial.redo_percent:.2f}% to the time; "
            f"target under {EXTRA_TIME_TARGET_PERCENT}%",
            trial.redo_percent < EXTRA_TIME_TARGET_PERCENT,
        )


def print_margins(margins: dict[str, list[float]]) -> None:
    rows = (
        [name, len(values), *(f"{pick(values):.2g}" if values else "" for pick in (median, max))]
        for name, values in margins.items()
    )
    header = ["", "Steps", "Median", "Largest"]
    _table("FP32's best logit less its second, at each first flip", header, rows)


def print_errors(errors: dict[str, Errors], token_count: int) -> None:
    columns = errors.values()
    rows = [
        [f"Residual after layer {number}, relative", *(f"{error:.2g}" for error in layer)]
        for number, layer in enumerate(zip(*(each.layers for each in columns), strict=True), 1)
    ]
    rows.append(["Margin, RMS in logits", *(f"{each.margin:.2g}" for each in columns)])
    rows.append(
        ["The same with an FP32 head", *(f"{each.margin_with_fp32_head:.2g}" for each in columns)]
    )
    _table(f"Error against FP32, over {token_count} tokens", ["", *errors], rows)
