"""Runs `lockstep check --batch`, and judges its verdicts."""

import enum
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.data import Row, read_rows, write_rows


class Outcome(enum.Enum):
    PASSED = enum.auto()
    REFUSED = enum.auto()
    REJECTS_VALID = enum.auto()
    ACCEPTS_INVALID = enum.auto()
    # Refused because nothing satisfies it, and it has no valid text. It counts neither way.
    UNSATISFIABLE = enum.auto()


@dataclass(frozen=True)
class Checked:
    row: Row
    error: str | None
    verdicts: list[str]
    compile_us: float
    mask_us: list[float]

    def judge(self) -> tuple[Outcome, str]:
        """With the error or the first text whose verdict is wrong."""
        if self.error is not None:
            is_fair = not self.row.get("accept") and "unsatisfiable" in self.error
            return Outcome.UNSATISFIABLE if is_fair else Outcome.REFUSED, self.error
        texts = [
            (key, text) for key in ("accept", "reject", "dead") for text in self.row.get(key, [])
        ]
        found = list(zip(texts, self.verdicts, strict=True))
        for (key, text), verdict in found:
            if (key == "reject" and verdict == "complete") or (
                key == "dead" and verdict != "rejected"
            ):
                return Outcome.ACCEPTS_INVALID, text
        for (key, text), verdict in found:
            if key == "accept" and verdict != "complete":
                return Outcome.REJECTS_VALID, text
        return Outcome.PASSED, ""

    def has_passed(self) -> bool:
        return self.judge()[0] is Outcome.PASSED


def check(build: Path, rows: list[Row], vocabulary: Path | None) -> list[Checked]:
    """In one new process. Without a vocabulary, each byte is a token.

    The test sets are labelled by the standard, so a row is read literally unless it says otherwise.
    """
    with tempfile.TemporaryDirectory() as folder:
        batch, results, timings = (Path(folder) / name for name in ("batch", "results", "timings"))
        write_rows(batch, [{"literal_schema": True} | row for row in rows])
        command = [str(build / "bin" / "lockstep"), "check", f"--batch={batch}"]
        command += [f"--timings={timings}", *([f"--vocabulary={vocabulary}"] if vocabulary else [])]
        with results.open("w") as output:
            status = subprocess.run(command, stdout=output, check=False).returncode
        lines = read_rows(results)
        if status != 0:
            place = f" at {rows[len(lines)]['id']}" if len(lines) < len(rows) else ""
            sys.exit(f"lockstep check ended with status {status}{place}")
        return [
            Checked(
                row,
                line.get("error"),
                line.get("verdicts", []),
                time["compile_us"],
                time["mask_us"],
            )
            for row, line, time in zip(rows, lines, read_rows(timings), strict=True)
        ]
