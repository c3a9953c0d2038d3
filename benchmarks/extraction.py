"""The extraction workload: model-written texts, each with a schema and model-labelled fields.

The schemas are Pydantic's. Most have lost their titles and forbid other keys, as in a strict mode.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Task:
    id: str
    prompt: str
    schema: str
    expected: dict[str, Any]  # Without the fields of free text.
    has_free_text: bool

    def chat(self) -> dict[str, Any]:
        """As the compute service's Prompt."""
        return {"chat": {"messages": [{"role": "user", "content": self.prompt}]}}


def read_tasks() -> list[Task]:
    rows = map(json.loads, Path(__file__).with_suffix(".jsonl").read_text().splitlines())
    return [
        Task(
            id=row["id"],
            prompt=row["prompt"],
            schema=json.dumps(row["grammar"]),
            expected=row["expected"],
            has_free_text=row.get("free_text", False),
        )
        for row in rows
    ]
