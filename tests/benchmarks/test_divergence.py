"""The measures of `scripts/bench divergence`, on runs small enough to work out by hand."""

import math
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from benchmarks import svg_plot
from benchmarks.divergence import measures, plot, report
from benchmarks.divergence.prompts import PROMPTS, Prompt
from benchmarks.divergence.runs import Output, Run, Store, Workload


def run(*token_ids):
    return Run([Output(ids) for ids in token_ids], seconds=1)


def test_a_prompt_diverges_where_any_run_first_differs():
    runs = [run([1, 2], [1, 2, 3], [4]), run([1, 2], [1, 2, 9], [4, 5]), run([1, 2], [1, 7], [4])]
    assert measures.first_differences(runs) == {1: 1, 2: 1}
    assert measures.texts_before_flips([[10], [20], [30]], runs) == [[20, 1], [30, 4]]
    assert measures.agreement_percent(runs[0], runs[2]) == pytest.approx(200 / 3)


def test_digests_can_differ_where_tokens_do_not():
    runs = [Run([Output([1], digest="a"), Output([1], digest=each)], 1) for each in "aab"]
    assert measures.first_differences(runs) == {}
    assert measures.differing_digest_count(runs) == 1


def test_lengths_deviate_within_a_prompt_and_not_between_prompts():
    runs = [run([1], [1] * 9), run([1] * 3, [1] * 9)]
    assert measures.length_deviation(runs) == pytest.approx(math.sqrt(2) / 2)


def test_probabilities_are_compared_up_to_the_flip_and_no_further():
    first = Run([Output([1, 2, 3], [0.5, 0.4, 0.1])], 1)
    second = Run([Output([1, 7, 3], [0.5, 0.6, 0.9])], 1)
    assert measures.probability_deviation([first, second]) == pytest.approx(math.sqrt(0.02) / 2)


@pytest.mark.parametrize(
    ("answer", "text", "is_right"),
    [
        ("7", "3 + 4 = 7.", True),
        ("7", "7 + 1 = 8", False),
        ("7", "It is 2.7", False),
        ("1200", "1,200.0 in all", True),
        ("7", "", False),
        ("cat", "A Cat.", True),
        ("cat", "A category", False),
    ],
)
def test_grading(answer, text, is_right):
    assert Prompt("", answer).is_answered_by(text) == is_right


def test_no_prompt_is_answered_by_repeating_it():
    assert len({prompt.question for prompt in PROMPTS}) >= 50
    assert [prompt for prompt in PROMPTS if prompt.is_answered_by(prompt.question)] == []


def test_the_report_says_when_the_gate_gains_nothing(capsys):
    slow = Run([Output([1], fallback_seconds=0.5)], seconds=1.5)
    trial = report.GateTrial("4", ungated=(run([1]), run([1])), gated=(slow, run([2])))
    assert (trial.gain_points, trial.redo_percent, trial.wall_clock_ratio) == (-100, 25, 1.25)
    report.print_gate("Batch", [trial], reference=run([1]))
    printed = capsys.readouterr().out
    assert "the gain does not appear" in printed
    assert "MISSED" in printed


def test_a_run_is_made_again_only_for_other_settings(tmp_path):
    store, workload = Store(tmp_path / "store", fresh=False), Workload(tmp_path, "cpu", [[1]], 4)
    assert store.run("title", workload, "a", lambda: run([1])) == run([1])
    assert store.run("title", workload, "a", lambda: run([2])) == run([1])
    assert store.run("title", workload, "b", lambda: run([2])) == run([2])


def test_the_plot_takes_empty_series_and_zeros_on_a_logarithmic_axis(tmp_path):
    panels = [
        plot.divergence_panel({"flat": [], "a < b": [3]}, prompt_count=2, token_count=4),
        plot.margin_panel({"none": [], "tie": [0, 0.1]}),
        plot.layer_panel({"exact": [0, 0]}),
    ]
    svg_plot.write(tmp_path / "plot.svg", panels)
    assert "a < b" in ElementTree.parse(tmp_path / "plot.svg").getroot().itertext()
