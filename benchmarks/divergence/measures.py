"""The studies' measures. Each takes runs of the same prompts, and deviations are of a sample."""

from collections.abc import Sequence
from statistics import mean, stdev

from benchmarks.divergence.runs import Output, Run

# Lockstep reports probabilities in a run of their own, which this keeps short.
PROBABILITY_STEP_COUNT = 8


def _by_prompt(runs: Sequence[Run]) -> list[tuple[Output, ...]]:
    return list(zip(*(run.outputs for run in runs), strict=True))


def _common_length(outputs: Sequence[Output]) -> int:
    steps = list(zip(*(output.token_ids for output in outputs), strict=False))
    return next((index for index, step in enumerate(steps) if len(set(step)) > 1), len(steps))


def first_differences(runs: Sequence[Run]) -> dict[int, int]:
    """For each prompt that diverges, the number of tokens that all the runs share."""
    return {
        prompt: _common_length(outputs)
        for prompt, outputs in enumerate(_by_prompt(runs))
        if any(output.token_ids != outputs[0].token_ids for output in outputs)
    }


def agreement_percent(first: Run, second: Run) -> float:
    return 100 - 100 * len(first_differences([first, second])) / len(first.outputs)


def differing_digest_count(runs: Sequence[Run]) -> int:
    """Of prompts with more than one digest."""
    return sum(len({output.digest for output in outputs}) > 1 for outputs in _by_prompt(runs))


def length_deviation(runs: Sequence[Run]) -> float:
    """Across the runs, averaged over the prompts."""
    return mean(stdev(len(each.token_ids) for each in outputs) for outputs in _by_prompt(runs))


def probability_deviation(runs: Sequence[Run]) -> float:
    """Of the best token's, across the runs, averaged over the first steps that share a history."""
    deviations: list[float] = []
    for outputs in _by_prompt(runs):
        count = min(_common_length(outputs) + 1, PROBABILITY_STEP_COUNT)
        steps = zip(*(output.top_probabilities[:count] for output in outputs), strict=False)
        deviations += map(stdev, steps)
    return mean(deviations)


def texts_before_flips(prompts: list[list[int]], runs: Sequence[Run]) -> list[list[int]]:
    """Each prompt that diverges, with the output that all the runs share."""
    return [
        prompts[prompt] + runs[0].outputs[prompt].token_ids[:length]
        for prompt, length in first_differences(runs).items()
    ]
