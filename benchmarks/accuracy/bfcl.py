"""Cases of the Berkeley Function Calling Leaderboard (Patil et al.), from the package bfcl-eval.

Arguments are judged much as the leaderboard judges them, by its lists of accepted values.
"""

import json
import re
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PACKAGE_VERSION = "2026.3.23"
# Its schemas name Python's types.
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
MAY_BE_ABSENT = ""

Call = tuple[str, Any]  # A tool's name and its arguments.


@dataclass(frozen=True)
class Case:
    messages: list[dict[str, str]]
    tools: list[dict[str, Any]]
    # The one right call: the accepted values of each argument. None where no call is right.
    answer: Call | None

    def is_right(self, calls: list[Call]) -> bool:
        if self.answer is None:
            return not calls
        name, accepted = self.answer
        return len(calls) == 1 and calls[0][0] == name and _matches(accepted, calls[0][1])


def _matches(accepted: Any, value: Any) -> bool:
    if isinstance(accepted, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= accepted.keys()
            and all(
                any(_matches(one, value[key]) for one in values)
                if key in value
                else MAY_BE_ABSENT in values
                for key, values in accepted.items()
            )
        )
    if isinstance(accepted, list):
        is_as_long = isinstance(value, list) and len(value) == len(accepted)
        return is_as_long and all(map(_matches, accepted, value))
    if isinstance(accepted, str) and isinstance(value, str):
        return _bare(accepted) == _bare(value)
    return isinstance(accepted, bool) == isinstance(value, bool) and bool(accepted == value)


def _bare(text: str) -> str:
    """Case, spaces and light punctuation do not count."""
    return re.sub(r"[-\s,./_*^]", "", text).casefold()


def _as_json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    schema = schema | {"type": JSON_TYPES.get(schema["type"], schema["type"])}
    if schema["type"] == "any":
        del schema["type"]
    if "items" in schema:
        schema["items"] = _as_json_schema(schema["items"])
    if "properties" in schema:
        schema["properties"] = {k: _as_json_schema(v) for k, v in schema["properties"].items()}
    return schema


def _read_rows(cache: Path, path: str) -> list[Any]:
    wheel = cache / f"bfcl_eval-{PACKAGE_VERSION}-py3-none-any.whl"
    if not wheel.exists():
        command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--dest", str(cache)]
        subprocess.run([*command, f"bfcl-eval=={PACKAGE_VERSION}"], check=True)
    with zipfile.ZipFile(wheel) as files:
        return [json.loads(line) for line in files.read(f"bfcl_eval/data/{path}").splitlines()]


def read_cases(cache: Path, category: str, count: int) -> list[Case]:
    """Always the same ones, spread evenly over every second row."""
    file = f"BFCL_v4_{category}.json"
    answers = {}
    if category != "irrelevance":
        for row in _read_rows(cache, f"possible_answer/{file}"):
            [answers[row["id"]]] = row["ground_truth"][0].items()
    rows = _read_rows(cache, file)[::2]
    count = min(count, len(rows))
    cases = []
    for row in (rows[i * len(rows) // count] for i in range(count)):
        functions = [f | {"parameters": _as_json_schema(f["parameters"])} for f in row["function"]]
        tools = [{"type": "function", "function": function} for function in functions]
        cases.append(Case(row["question"][0], tools, answers.get(row["id"])))
    return cases
