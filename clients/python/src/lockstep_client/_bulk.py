"""What bulk jobs of both kinds share: their items, their retries and their output file."""

import random
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from lockstep_client import _resuming
from lockstep_client._errors import AuthenticationError, InvalidRequestError, LockstepError
from lockstep_client._replies import ModelInfo, Reply
from lockstep_client._requests import Options, build_call, draw_seed, given_options
from lockstep_client._results import Result, ResultFile
from lockstep_client._wire import File

# Items that may end behind a slow one, for each that runs.
_HELD_ITEMS_PER_CALL = 16
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.05, 2.0


@dataclass
class Backoff:
    pause_seconds: float = _FIRST_PAUSE_SECONDS


@dataclass
class Item:
    index: int
    request_hash: str
    call: Any = None
    result: Result | None = None  # If it needs no call.
    is_stored: bool = False
    has_own_date: bool = False
    backoff: Backoff = field(default_factory=Backoff)


class Job:
    """Any thread may report an outcome; the rest is for one."""

    def __init__(
        self,
        defaults: Mapping[str, Any],
        concurrency: int,
        retry_seconds: float,
        output: File | None,
    ) -> None:
        if concurrency < 1:
            raise InvalidRequestError(f"concurrency is {concurrency}, but must be 1 or more")
        self.max_held_count = _HELD_ITEMS_PER_CALL * concurrency
        self._defaults = given_options(defaults, Options)
        self._retry_seconds = retry_seconds
        self._trouble_time: float | None = None  # The first failure since the last success.
        self._input_error: Exception | None = None
        self._info: ModelInfo | None = None
        self._date = ""
        self._file = None if output is None else ResultFile(output)

    @property
    def has_started(self) -> bool:
        return self._info is not None

    def start(self, info: ModelInfo) -> None:
        """Fixes the job's model and date. No item makes a call before this."""
        if self._file:
            self._file.require_fingerprint(info.fingerprint)
        self._info, self._date = info, (self._file and self._file.date) or info.date
        self.note_success()

    def read(self, requests: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        if isinstance(requests, str | Mapping):
            raise InvalidRequestError("expected several requests, but found one")
        try:
            # Through `enumerate`, closing the job does not close the caller's generator.
            yield from enumerate(requests)
        except Exception as error:
            self._input_error = error

    def item(self, index: int, request: Any, start_error: LockstepError | None) -> Item:
        """`start_error` is why the job could not start, and the result of what needs a call."""
        own = dict(request) if isinstance(request, Mapping) else {"prompt": request}
        prompt, options = own.pop("prompt", None), {**self._defaults, **own}
        try:
            call = build_call("Generate", prompt, options)
            item = Item(index, _resuming.hash_of_call(call), call, start_error)
        except InvalidRequestError as error:
            item = Item(index, _resuming.hash_of_error(error), result=error)
        if self._file and (row := self._file.row(index)):
            if "error" in row:
                item.is_stored = _resuming.is_lasting_error(row, item.request_hash)
            elif item.call and _resuming.is_reply_to(row, item.request_hash, prompt, options):
                item.is_stored = not _resuming.has_more_room(row, item.call, self._info)
                _resuming.keep_seed(row, item.call)
            else:
                raise self._file.refusal(index)
            if item.is_stored:
                item.result = self._file.result(index)
        if item.result is None:
            draw_seed(item.call)
            if item.call.generation.prompt.HasField("chat"):
                chat = item.call.generation.prompt.chat
                item.has_own_date, chat.date = bool(chat.date), chat.date or self._date
        return item

    def raise_input_error(self) -> None:
        """An input that fails ends the job only once the items before it have their results."""
        if self._input_error is not None:
            raise self._input_error

    def note_success(self) -> None:
        self._trouble_time = None

    def pause_after(self, backoff: Backoff, error: LockstepError) -> float | None:
        """The seconds before the next try, or None if the error is the result."""
        if isinstance(error, AuthenticationError):
            raise error  # No item's own fault, and none's result.
        if not error.can_retry:
            return None
        self._trouble_time = since = self._trouble_time or time.monotonic()
        if time.monotonic() - since >= self._retry_seconds:
            return None
        seconds = backoff.pause_seconds
        backoff.pause_seconds = min(_MAX_PAUSE_SECONDS, 2 * seconds)
        return random.uniform(seconds / 2, seconds)

    def record(self, item: Item, result: Result) -> Result:
        if self._file and not item.is_stored:
            if isinstance(result, Reply):  # The server may have been replaced since the start.
                self._file.require_fingerprint(result.fingerprint)
            self._file.write(item.index, item.request_hash, result, item.has_own_date)
        return result

    def close(self) -> None:
        if self._file:
            self._file.close()
