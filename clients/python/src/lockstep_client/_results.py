"""A bulk job's output file, from which an interrupted job resumes.

It has a line for each of the first requests, in their order: a receipt, or an error. All of its
receipts have one fingerprint.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any, BinaryIO

from lockstep_client import _errors
from lockstep_client._errors import DeadlineError, InvalidRequestError, LockstepError
from lockstep_client._replies import Reply
from lockstep_client._resuming import Row, job_date_of
from lockstep_client._wire import File

Result = Reply | LockstepError

_START = b'{"id":'


class ResultFile:
    def __init__(self, path: File) -> None:
        self._path = Path(path).resolve()
        self._file = _open_locked(self._path)
        self._file.seek(0)
        *self._lines, torn = self._file.read().split(b"\n")
        self.date: str | None = None  # The one that its job fixed, if a line shows it.
        self._fingerprints: set[str] = set()
        try:
            for fields in map(self._fields, range(len(self._lines))):
                self.date = self.date or job_date_of(fields)
                if "fingerprint" in fields:
                    self._fingerprints.add(fields["fingerprint"])
            if not _START.startswith(torn[: len(_START)]) or _is_foreign(torn):
                raise self.refusal(len(self._lines))
        except InvalidRequestError:
            self._file.close()
            raise
        while self._lines and self._fields(-1).get("can_retry"):
            self._lines.pop()
        self._kept_size_bytes: int | None = sum(len(line) + 1 for line in self._lines)
        self._is_stale = False  # Some lines have been done again, in memory alone.

    def refusal(self, index: int) -> InvalidRequestError:
        return InvalidRequestError(
            f"{self._path}: line {index + 1} is not a result of these requests; "
            "name another file, or remove this one"
        )

    def _fields(self, index: int) -> dict[str, Any]:
        try:
            fields = json.loads(self._lines[index])
        except ValueError:
            fields = None
        if not isinstance(fields, dict) or "request_hash" not in fields:
            raise self.refusal(index)
        return fields

    def require_fingerprint(self, fingerprint: str) -> None:
        """Raises unless all that the file holds, or has been told to expect, has it."""
        if others := self._fingerprints - {fingerprint}:
            raise InvalidRequestError(
                f"{self._path}: its results have the fingerprint {min(others)}, but the server's "
                f"is {fingerprint}; serve the same model and precision, or name another file"
            )
        self._fingerprints.add(fingerprint)

    def row(self, index: int) -> Row | None:
        return self._fields(index) if index < len(self._lines) else None

    def result(self, index: int) -> Result:
        fields = self._fields(index)
        if "error" not in fields:
            return Reply.from_receipt(self._lines[index].decode())
        kind: type[LockstepError] = getattr(_errors, fields["error_type"], LockstepError)
        return kind(fields["error"])

    def write(self, index: int, request_hash: str, result: Result, has_own_date: bool) -> None:
        """Takes the results that were to do, in order."""
        fields: dict[str, Any] = {"id": index, "request_hash": request_hash}
        if isinstance(result, Reply):
            fields |= json.loads(result.receipt) | ({"has_own_date": True} if has_own_date else {})
        else:
            fields |= {"error": str(result), "error_type": type(result).__name__}
            fields |= {"can_retry": result.can_retry or isinstance(result, DeadlineError)}
        line = json.dumps(fields, separators=(",", ":")).encode()
        if index < len(self._lines):
            self._is_stale |= line != self._lines[index]
            self._lines[index] = line
            return
        self._settle()
        if self._kept_size_bytes is not None:
            self._file.truncate(self._kept_size_bytes)
            self._kept_size_bytes = None
        self._file.write(line + b"\n")
        self._file.flush()

    def _settle(self) -> None:
        if not self._is_stale:
            return
        partial = self._path.with_name(f"{self._path.name}.partial")
        with partial.open("wb") as file:
            file.writelines(line + b"\n" for line in self._lines)
            file.flush()
            os.fsync(file.fileno())
        shutil.copymode(self._path, partial)
        self._file.close()
        partial.replace(self._path)
        self._file = _open_locked(self._path)
        self._is_stale, self._kept_size_bytes = False, None

    def close(self) -> None:
        self._settle()
        self._file.close()


def _open_locked(path: Path) -> BinaryIO:
    file = path.open("a+b")
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise InvalidRequestError(f"{path}: another job is writing it") from None
    return file


def _is_foreign(line: bytes) -> bool:
    """Whether it is whole JSON that we did not write."""
    try:
        return "request_hash" not in json.loads(line)
    except ValueError:
        return False
