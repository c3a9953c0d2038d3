"""What bulk jobs of both kinds share: their items, their retries and their output file."""

import hashlib
import random
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lockstep_client._errors import AuthenticationError, InvalidRequestError, LockstepError
from lockstep_client._requests import Options, build_call, draw_seed, given_options
from lockstep_client._results import Result, ResultFile
from lockstep_client._wire import File

# Items that may end behind a slow one, for each that runs.
_HELD_ITEMS_PER_CALL = 16
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.05, 2.0


@dataclass
class Item:
    index: int
    request_hash: str
    call: Any
    result: Result | None  # If it needs no call.
    is_stored: bool
    pause_seconds: float = _FIRST_PAUSE_SECONDS


class Job:
    """Any thread may report an outcome; the rest is for one."""

    def __init__(self, concurrency: int, retry_seconds: float, output: File | None) -> None:
        if concurrency < 1:
            raise InvalidRequestError(f"concurrency is {concurrency}, but must be 1 or more")
        self.max_held_count = _HELD_ITEMS_PER_CALL * concurrency
        self._retry_seconds = retry_seconds
        self._trouble_time: float | None = None  # The first failure since the last success.
        self._input_error: Exception | None = None
        self._file = None if output is None else ResultFile(output)

    def items(self, requests: Iterable[Any], defaults: Mapping[str, Any]) -> Iterator[Item]:
        if isinstance(requests, str | Mapping):
            raise InvalidRequestError("expected several requests, but found one")
        given_options(defaults, Options)
        for index, request in enumerate(self._read(requests)):
            own = dict(request) if isinstance(request, Mapping) else {"prompt": request}
            call, result = None, None
            try:
                call = build_call("Generate", own.pop("prompt", None), {**defaults, **own})
                identity = call.SerializeToString(deterministic=True)
                draw_seed(call)
            except InvalidRequestError as error:
                result, identity = error, str(error).encode(errors="replace")
            request_hash = hashlib.sha256(identity).hexdigest()[:16]
            stored = self._file.find(index, request_hash) if self._file else None
            yield Item(index, request_hash, call, stored or result, stored is not None)

    def _read(self, requests: Iterable[Any]) -> Iterator[Any]:
        try:
            # `yield from` would close the caller's generator along with the job.
            for request in requests:  # noqa: UP028
                yield request
        except Exception as error:
            self._input_error = error

    def raise_input_error(self) -> None:
        """An input that fails ends the job only once the items before it have their results."""
        if self._input_error is not None:
            raise self._input_error

    def note_success(self) -> None:
        self._trouble_time = None

    def pause_after(self, item: Item, error: LockstepError) -> float | None:
        """The seconds before its next try, or None if the error is its result."""
        if isinstance(error, AuthenticationError):
            raise error  # No item's own fault, and none's result.
        if not error.can_retry:
            return None
        self._trouble_time = since = self._trouble_time or time.monotonic()
        if time.monotonic() - since >= self._retry_seconds:
            return None
        seconds = item.pause_seconds
        item.pause_seconds = min(_MAX_PAUSE_SECONDS, 2 * seconds)
        return random.uniform(seconds / 2, seconds)

    def record(self, item: Item, result: Result) -> Result:
        if self._file and not item.is_stored:
            self._file.write(item.index, item.request_hash, result)
        return result

    def close(self) -> None:
        if self._file:
            self._file.close()
