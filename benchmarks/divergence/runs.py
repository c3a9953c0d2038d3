"""What every engine is given and gives back, and the cache that keeps a run from repeating."""

import hashlib
import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Workload:
    model: Path
    device: str
    prompts: list[list[int]]  # Token ids, after the chat template.
    max_token_count: int


@dataclass(frozen=True)
class Configuration:
    batch_size: int
    thread_count: int

    def __str__(self) -> str:
        return f"{self.batch_size}×{self.thread_count}"


@dataclass(frozen=True)
class Output:
    token_ids: list[int]  # With the end token.
    # By step, where they were asked for.
    top_probabilities: list[float] = field(default_factory=list)
    margins: list[float] = field(default_factory=list)  # The best logit less the second.
    # Lockstep alone has these.
    digest: str | None = None
    margin_fallback_count: int = 0
    overflow_fallback_count: int = 0
    fallback_seconds: float = 0


@dataclass(frozen=True)
class Run:
    outputs: list[Output]  # By prompt.
    seconds: float

    @property
    def token_count(self) -> int:
        return sum(len(output.token_ids) for output in self.outputs)


@dataclass(frozen=True)
class Sweep:
    """One engine in one precision, under several configurations."""

    name: str
    runs: dict[Configuration, Run]
    probability_runs: list[Run]  # The same configurations, with `top_probabilities`.


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_model(folder: Path) -> str:
    """Of the files' paths, sizes and times, since the weights may be many gigabytes."""
    files = sorted(file.resolve() for file in folder.iterdir() if file.is_file())
    facts = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


class Store:
    """Keeps results by the workload and the settings. With `fresh` it reads none of them back."""

    def __init__(self, folder: Path, fresh: bool) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._fresh = fresh

    def value(self, title: str, workload: Workload, settings: Any, make: Callable[[], Any]) -> Any:
        """The title is part of the key. The settings and the result must be JSON."""
        key = [title, settings, hash_model(workload.model), workload.device]
        key += [workload.prompts, workload.max_token_count]
        path = self._folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()}.json"
        if self._fresh or not path.exists():
            print(f"Running {title}", file=sys.stderr)
            partial = path.with_suffix(".partial")
            partial.write_text(json.dumps(make()))
            partial.rename(path)
        return json.loads(path.read_text())

    def run(self, title: str, workload: Workload, settings: Any, make: Callable[[], Run]) -> Run:
        kept = self.value(title, workload, settings, lambda: asdict(make()))
        return Run([Output(**output) for output in kept["outputs"]], kept["seconds"])
