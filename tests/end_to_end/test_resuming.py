"""A resumed batch keeps its model and its date, and redoes what a larger budget can mend."""

import json
import shutil
from pathlib import Path

import pytest

SAVED = Path(__file__).with_name("receipts")
LINES = [
    {"id": "short", "prompt": "a", "raw": True, "kind": "regex", "grammar": "b"},
    {"id": "cut", "prompt": "a", "raw": True, "kind": "regex", "grammar": "c{70}"},
    {"id": "long", "prompt": "a" * 80, "raw": True, "kind": "regex", "grammar": "d"},
    {"id": "last", "prompt": "e", "raw": True, "kind": "regex", "grammar": "f"},
]


@pytest.fixture
def resume(lockstep, byte_model, tmp_path):
    def run(*flags, lines=LINES, model=byte_model):
        text = "\n".join(map(json.dumps, lines))
        out = tmp_path / "out.jsonl"
        result = lockstep(
            "generate", "--model", model, "--batch", "-", "--out", out, *flags, stdin=text
        )
        return result, [json.loads(line) for line in out.read_text().splitlines()]

    return run


def reasons_of(results):
    return [each.get("finish_reason", "error") for each in results]


def test_results_of_another_fingerprint_are_refused_and_stay(resume):
    _, first = resume(lines=LINES[:2])
    refused, after = resume("--kv-type", "bf16")
    assert (refused.returncode, after) == (2, first)
    assert first[0]["fingerprint"] in refused.stderr


def test_a_larger_context_redoes_the_rows_that_were_cut_or_too_long(resume):
    failed, first = resume("--max-model-len", 64)
    assert reasons_of(first) == ["stop", "length", "error", "stop"]
    again, same = resume("--max-model-len", 64)
    assert (same, again.stderr) == (first, failed.stderr)
    assert "1 of 4 lines failed, and 1 constrained reply was cut" in again.stderr
    done, second = resume("--max-model-len", 128)
    assert (done.returncode, reasons_of(second)) == (0, ["stop"] * 4)
    assert (second[0], second[3]) == (first[0], first[3])


@pytest.mark.parametrize("is_flag", [True, False])
def test_a_larger_budget_redoes_the_cut_rows_and_a_smaller_one_is_refused(resume, is_flag):
    def run(budget):
        if is_flag:
            return resume("--max-tokens", budget)
        return resume(lines=[{"max_tokens": budget} | line for line in LINES])

    _, first = run(9)
    assert reasons_of(first) == ["stop", "length", "stop", "stop"]
    refused, after = run(8)
    assert (refused.returncode, after) == (2, first)
    done, second = run(99)
    assert (done.returncode, second[1]["text"]) == (0, "c" * 70)
    assert second[:1] + second[2:] == first[:1] + first[2:]
    assert run(99)[1] == resume()[1] == second


def test_a_batch_keeps_its_date(resume, smol, tmp_path):
    lines = [{"prompt": "a", "date": "2001-02-03"}, {"prompt": "b"}, {"prompt": "c"}]
    _, (own, first) = resume("--max-tokens", 1, lines=lines[:2], model=smol)
    earlier = [own, first | {"date": "2020-01-01"}]
    (tmp_path / "out.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in earlier))
    _, results = resume("--max-tokens", 1, lines=lines, model=smol)
    assert [each["date"] for each in results] == ["2001-02-03", "2020-01-01", "2020-01-01"]


def test_a_result_file_of_version_1_resumes(resume, smol, tmp_path):
    shutil.copy(SAVED / "results-v1.jsonl", tmp_path / "out.jsonl")
    tools = [{"type": "function", "function": {"name": "f"}}]
    lines = [{"prompt": "a", "grammar": ["Yes"]}, {"prompt": "b", "tools": tools}, {"prompt": "c"}]
    done, results = resume("--max-tokens", 3, "--no-forced-end", lines=lines, model=smol)
    assert [each["receipt_version"] for each in results] == [1, 1, 2], done.stderr
    assert results[2]["date"] == "2024-07-26"
