"""`lockstep check`, and through it the known faults and the outside test sets."""

import gzip
import json
import re
import subprocess
from pathlib import Path

import pytest


def read_rows(text):
    return [json.loads(line) for line in text.split("\n") if line]


# Model-written and model-labelled.
FAULTS = read_rows((Path(__file__).parent / "known-faults.jsonl").read_text())


@pytest.fixture(scope="module")
def check(build):
    def run(*arguments, stdin=""):
        command = [build / "bin" / "lockstep", "check", *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)

    return run


def judge(check, rows, *flags):
    """For each row's id: passed, refused, narrow (a valid text is not complete) or unsound.

    The rows are labelled by the standard.
    """
    rows = [row | {"literal_schema": True} for row in rows]
    result = check("--batch", "-", *flags, stdin="\n".join(map(json.dumps, rows)))
    assert result.returncode == 0, result.stderr
    outcomes = {}
    for row, answer in zip(rows, read_rows(result.stdout), strict=True):
        assert answer["id"] == row["id"]
        if "error" in answer:
            is_wrongly_empty = "unsatisfiable" in answer["error"] and row.get("accept")
            outcomes[row["id"]] = "narrow" if is_wrongly_empty else "refused"
            continue
        labels = [label for label in ("accept", "reject", "dead") for _ in row.get(label, [])]
        pairs = set(zip(labels, answer["verdicts"], strict=True))
        if pairs & {("reject", "complete"), ("dead", "complete"), ("dead", "prefix")}:
            outcomes[row["id"]] = "unsound"
        elif pairs & {("accept", "prefix"), ("accept", "rejected")}:
            outcomes[row["id"]] = "narrow"
        else:
            outcomes[row["id"]] = "passed"
    return outcomes


def ids_of(outcomes, *wanted):
    return [name for name, outcome in outcomes.items() if outcome in wanted]


@pytest.fixture(scope="module", params=["bytes", "tokens", "o200k"])
def fault_outcomes(request, check, tmp_path_factory):
    if request.param == "bytes":
        return judge(check, FAULTS)
    if request.param == "o200k":
        packed = request.getfixturevalue("shared_data") / "o200k_base.tiktoken.gz"
        path = tmp_path_factory.mktemp("vocabulary") / packed.stem
        path.write_bytes(gzip.decompress(packed.read_bytes()))
        return judge(check, FAULTS, "--vocabulary", path)
    return judge(check, FAULTS, "--vocabulary", request.getfixturevalue("smol"))


@pytest.mark.parametrize("name", [row["id"] for row in FAULTS])
def test_a_known_fault_is_absent(fault_outcomes, name):
    assert fault_outcomes[name] == "passed"


@pytest.mark.parametrize(
    ("name", "passed_count"), [("schema-suite.jsonl.gz", 712), ("schemas.jsonl.gz", 2020)]
)
@pytest.mark.slow
def test_outside_schemas_are_enforced_or_refused(check, shared_data, name, passed_count):
    rows = read_rows(gzip.decompress((shared_data / name).read_bytes()).decode())
    rows = [row for row in rows if row.get("accept") or row.get("reject")]
    outcomes = judge(check, rows, "--any-key-order")
    assert ids_of(outcomes, "unsound") == []
    # A host name has no `xn--` label here.
    assert [each for each in ids_of(outcomes, "narrow") if "/hostname/" not in each] == []
    assert len(ids_of(outcomes, "passed")) >= passed_count


def test_outside_schemas_mostly_have_their_keys_in_order(check, shared_data):
    rows = read_rows(gzip.decompress((shared_data / "schemas.jsonl.gz").read_bytes()).decode())
    outcomes = judge(check, [row for row in rows if row["accept"] or row["reject"]])
    assert ids_of(outcomes, "unsound") == []
    assert len(ids_of(outcomes, "passed")) >= 1946


def test_the_literal_reading_leaves_objects_open(check, tmp_path):
    (tmp_path / "schema.json").write_text('{"properties": {"a": {}}}')
    for flags, status in [([], 1), (["--literal-schema"], 0)]:
        result = check("--json-schema", tmp_path / "schema.json", *flags, "-", stdin='{"z": 1}')
        assert result.returncode == status


def test_options_reach_a_schema_inside_lark(check):
    grammar = 'start: %json {"pattern": "(?>a)"}'
    assert check("--lark", "-", stdin=grammar).returncode == 2
    assert "#/pattern" in check("--lark", "-", "--lenient", stdin=grammar).stdout


@pytest.mark.parametrize(
    ("text", "status", "verdict"),
    [
        ('\ufeff{"open": true}\r\n', 0, "complete"),
        ("{", 1, 'incomplete at byte 1 (line 1, column 2): found the end; expected `"open":` or '),
        (
            '{\n"open": é',
            1,
            "rejected at byte 10 (line 2, column 9): found `é`; expected `false`, ",
        ),
    ],
)
def test_a_text_gets_a_verdict(check, tmp_path, text, status, verdict):
    schema = {"type": "object", "properties": {"open": {"type": "boolean"}}, "required": ["open"]}
    (tmp_path / "a schema.json").write_text(json.dumps(schema), encoding="utf-16")
    (tmp_path / "a text").write_bytes(text.encode())
    result = check("--json-schema", tmp_path / "a schema.json", tmp_path / "a text")
    assert result.returncode == status
    assert result.stdout.splitlines()[-1].startswith(verdict)


def test_regular_rules_of_gbnf_are_folded_into_terminals(check):
    grammar = 'root ::= list ws\nlist ::= list "," ws [0-9]+ | "0"\nws ::= ([ \\n] ws)?'
    assert "terminals 1, rules 1," in check("--gbnf", "-", stdin=grammar).stdout


def test_gbnf_names_special_tokens(check, tmp_path):
    (tmp_path / "g.gbnf").write_text('root ::= "a" !</think>+ </think> | <think>')
    for text, token in [("", "<think>"), ("aé\n", "</think>")]:
        verdict = check("--gbnf", tmp_path / "g.gbnf", "-", stdin=text).stdout.splitlines()[-1]
        assert (verdict.startswith("incomplete"), verdict.endswith(token)) == (True, True)


def test_the_report_is_printed(check, tmp_path):
    (tmp_path / "g.lark").write_text("top: A A <|done|>?\nA: /a+/")
    result = check("--lark", tmp_path / "g.lark", "--start", "top", "-", stdin="aaa")
    assert result.returncode == 0
    assert "between A and A" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--regex", "a("], "--regex: line 1, column 2"),
        (["--regex", "(" * 999], "max_nesting_depth"),
        (["--regex", "a", "no such text"], "no such text"),
        (["--batch", "no such batch"], "no such batch"),
        (["--batch", "-", "--vocabulary", "absent.tiktoken"], "absent.tiktoken"),
        (["--batch", "-", "--timings", "no such folder/times"], "no such folder/times"),
    ],
)
def test_bad_input_exits_with_2(check, arguments, cause):
    result = check(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize(("text", "status"), [("no", 0), ("maybe", 1)])
def test_a_file_may_follow_the_choices(check, tmp_path, text, status):
    (tmp_path / "text").write_text(text)
    for file in (tmp_path / "text", "-"):
        result = check("--choice", "yes", "no", file, stdin=text)
        assert (result.returncode, len(result.stdout.splitlines())) == (status, 2)


def test_unknown_keywords_are_listed_once(check):
    schema = {"title": "A", "requried": ["a"], "items": {"requried": [], "optional": True}}
    report = check("--json-schema", "-", stdin=json.dumps(schema)).stdout
    assert re.findall("(#.*): not a keyword", report) == ["#/requried", "#/items/optional"]


def test_a_file_that_is_no_batch_is_refused_whole_and_kept(check, tmp_path):
    path = tmp_path / "rows"
    path.write_bytes(packed := gzip.compress(b"{}"))
    for flags, cause in [([], "unpack it first"), (["--timings", path], "would overwrite")]:
        result = check("--batch", path, *flags)
        assert (result.returncode, result.stdout, cause in result.stderr) == (2, "", True)
    assert path.read_bytes() == packed


def test_a_bad_row_holds_up_no_other(check, tmp_path):
    good = {"id": 7, "kind": "choice", "grammar": ["ab"], "dead": ["b"], "accept": ["ab", "a"]}
    lines = ["{", "[]", "", '{"id": "k", "kind": "yacc"}', json.dumps(good)]
    result = check("--batch", "-", "--timings", tmp_path / "times", stdin="\r\n".join(lines))
    answers = read_rows(result.stdout)
    assert [answer["id"] for answer in answers] == [None, None, "k", 7]
    assert "row 2" in answers[1]["error"]
    assert "yacc" in answers[2]["error"]
    assert answers[3]["verdicts"] == ["complete", "prefix", "rejected"]
    timings = read_rows((tmp_path / "times").read_text())[3]
    assert (timings["id"], len(timings["mask_us"])) == (7, 3 + 2 + 1)
    assert timings["compile_us"] > 0
