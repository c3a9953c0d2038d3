"""`generate --batch` on tables, as spreadsheets save and open them."""

import csv
import io
import json
import subprocess

import pytest
from end_to_end.processes import wait_until

ROWS = [["id", "the text"], ["1", 'Café "Ø", 1;2'], ["2", "two\nlines {id}"]]
PROMPTS = ['{1}: Café "Ø", 1;2', "{2}: two\nlines {id}"]
TEMPLATE = ["--prompt-template", "{{{id}}}: {the text}"]


def saved(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def opened(path, **dialect):
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, **dialect))


@pytest.fixture
def run(lockstep, thinker, tmp_path):
    def run(content, *flags):
        path = tmp_path / "my table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return lockstep("generate", "--server", thinker.address, "--batch", path, *flags)

    return run


FILES = {
    "plain": (saved(lineterminator="\n"), []),
    "Excel's UTF-8": (saved().encode("utf-8-sig"), []),
    "semicolons": (saved(delimiter=";"), []),
    "a sep line": ("sep=;\r\n" + saved(delimiter=";"), []),
    "Excel's Unicode text": (saved(delimiter="\t").encode("utf-16"), []),
    "an old Mac's": (saved(lineterminator="\r", quoting=csv.QUOTE_ALL), []),
    "CRLF in a cell": (saved().replace("two\n", "two\r\n").removesuffix("\r\n"), []),
    "titles and gaps": (
        saved([["Report, 2030"], [], [" id", "the text ", ""], ROWS[1], ["", ""], ROWS[2]]),
        [],
    ),
    "a code page": (saved().encode("cp1252"), ["--encoding", "windows-1252"]),
}


@pytest.mark.parametrize("name", FILES)
def test_each_row_becomes_its_prompt(run, name):
    content, flags = FILES[name]
    done = run(content, *TEMPLATE, *flags)
    assert done.returncode == 0, done.stderr
    assert [json.loads(line)["request"]["prompt"] for line in done.stdout.splitlines()] == PROMPTS


def test_a_single_column_may_hold_bare_commas(run):
    done = run("text\r\none, two\r\n\r\nthree\r\n", "--prompt-template", "{text}")
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(each["id"], each["request"]["prompt"]) for each in results] == [
        (2, "one, two"),
        (4, "three"),
    ]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (saved(), [], "a table needs --prompt-template"),
        (saved(), ["--prompt-template", "{txt}"], "columns, txt; the first row has id, the text"),
        (
            "Name,Question\nAnn,a\nBob,question\nCy,c\n",
            ["--prompt-template", "{question}"],
            "no header row",
        ),
        (saved(), ["--prompt-template", "Hello"], "it names no column"),
        (saved(), ["--prompt-template", "{id"], "never closed"),
        (saved().encode("cp1252"), TEMPLATE, "--encoding windows-1252"),
        (saved(), [*TEMPLATE, "--encoding", "runes"], 'the encoding "runes" is unknown'),
        (b"PK\x03\x04", TEMPLATE, "this is a workbook"),
        ("", TEMPLATE, "the table is empty"),
        ('id,the text\n1,"open\n2,b\n', TEMPLATE, "row 2: a quote is misplaced"),
        ("id,the text\n1,a\n2,b,c\n", TEMPLATE, "row 3 has 3 cells"),
        ("id,the text,id\n1,a,2\n", TEMPLATE, 'two columns are called "id"'),
    ],
)
def test_a_table_that_cannot_be_read_rightly_is_refused(run, content, flags, message):
    done = run(content, *flags)
    assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True), done.stderr


def test_the_fields_stand_beside_the_columns_and_no_cell_is_a_formula(run, tmp_path):
    values = {
        "id": -5,
        "=key": "=1+1",
        "list": [{"a": "},"}],
        "none": None,
        "big": 10**25,
        "at": " @x",
    }
    schema = {"properties": {k: {"const": v} for k, v in values.items()} | {"never": False}}
    (tmp_path / "schema.json").write_text(
        json.dumps(schema | {"type": "object", "required": list(values)})
    )
    rows = [ROWS[0], ["-1,5", "+cmd|'a'!A0"], ["2", "1" * 3000]]
    out = tmp_path / "out.csv"
    done = run(
        saved(rows, delimiter=";"),
        *TEMPLATE,
        "--json-schema",
        tmp_path / "schema.json",
        "--out",
        out,
    )
    header, first, second = opened(out, delimiter=";")
    assert header == [
        "id",
        "the text",
        "answer_id",
        "'=key",
        "list",
        "none",
        "big",
        "at",
        "never",
        "error",
    ]
    assert json.loads(first.pop(4)) == values["list"]
    assert first == ["-1,5", "'+cmd|'a'!A0", "-5", "'=1+1", "", str(10**25), "' @x", "", ""]
    assert (done.returncode, second[:2], "line 3: the prompt has" in second[-1]) == (
        1,
        rows[2],
        True,
    )


def test_a_run_resumes_and_never_replaces_a_file_that_it_did_not_write(run, tmp_path):
    out = tmp_path / "out.csv"
    flags = [*TEMPLATE, "--choice", "no no no", "--out", out]
    assert run(saved(ROWS[:2]), *flags, "--max-tokens", 5).returncode == 1
    assert "cut short" in opened(out)[1][-1]
    assert run(saved(), *flags).returncode == 0
    assert opened(out) == [
        [*ROWS[0], "answer", "error"],
        *([*row, "no no no", ""] for row in ROWS[1:]),
    ]
    assert len((tmp_path / "out.csv.jsonl").read_text().splitlines()) == 2

    out.write_bytes(edited := out.read_bytes() + b"my note\r\n")
    done = run(saved(), *flags)
    assert (done.returncode, "has been edited" in done.stderr, out.read_bytes()) == (
        2,
        True,
        edited,
    )
    table = tmp_path / "my table.csv"
    assert (run(saved(), *TEMPLATE, "--out", table).returncode, table.read_bytes()) == (
        2,
        saved().encode(),
    )


def test_a_run_that_is_killed_keeps_the_earlier_table(run, build, thinker, tmp_path):
    out, results = tmp_path / "out.csv", tmp_path / "out.csv.jsonl"
    flags = [*TEMPLATE, "--ignore-eos", "--max-tokens", 60, "--out", out]
    run(saved(ROWS[:2]), *flags)
    earlier = out.read_bytes()
    (tmp_path / "more.csv").write_text(saved(ROWS + ROWS[1:] * 2000), newline="")
    command = [build / "bin/lockstep", "generate", "--server", thinker.address, "--concurrency", 1]
    with subprocess.Popen(
        map(str, [*command, "--batch", tmp_path / "more.csv", *flags])
    ) as process:
        wait_until(lambda: results.read_text().count("\n") > 1)
        process.kill()
    assert out.read_bytes() == earlier
    done = run(saved(ROWS + ROWS[1:] * results.read_text().count("\n")), *flags)
    assert (done.returncode, opened(out)[2][:2]) == (0, ROWS[2]), done.stderr
    assert sorted(path.name for path in tmp_path.glob("out*")) == [out.name, results.name]
