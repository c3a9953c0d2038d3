"""One stream of the grammar service's sessions, used a batch of operations at a time."""

import queue
import threading
import weakref
from typing import Any

import grpc
import numpy as np

from lockstep_client import _wire
from lockstep_client._errors import LockstepError, UnavailableError, error_of, from_rpc
from lockstep_client._states import Words

_MAX_BATCH_COUNT = 1024
_CODES = {code.value[0]: code for code in grpc.StatusCode}


class SessionStream:
    def __init__(self, channel: Any, target: str, metadata: Any, timeout_seconds: float) -> None:
        self._target, self._timeout_seconds = target, timeout_seconds
        self._request_type = _wire.request_type(_wire.GRAMMAR, "RunSessions")
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        run = _wire.method_of(channel, _wire.GRAMMAR, "RunSessions")
        call = run(iter(self._outbox.get, None), metadata=metadata)
        threading.Thread(target=_pump, args=(call, self._inbox, target), daemon=True).start()
        self.close = weakref.finalize(self, _end, call, self._outbox)
        self._masks: dict[int, Words] = {}

    def call(self, operations: list[dict[str, Any]]) -> list[tuple[Any, Words | None]]:
        """Each result, with its mask if it has one. After an exception, the stream is of no use."""
        numbered = [operation | {"id": index} for index, operation in enumerate(operations)]
        for start in range(0, len(numbered), _MAX_BATCH_COUNT):
            self._outbox.put(
                self._request_type(operations=numbered[start : start + _MAX_BATCH_COUNT])
            )
        results: dict[int, tuple[Any, Words | None]] = {}
        while len(results) < len(operations):
            response = self._receive()
            for result in response.results:
                state = result.opened.state if result.HasField("opened") else result.state
                results[result.operation_id] = (
                    result,
                    self._words(state.mask) if state.HasField("mask") else None,
                )
            for mask_id in response.retired_mask_ids:
                self._masks.pop(mask_id, None)
        return [results[index] for index in range(len(operations))]

    def _receive(self) -> Any:
        try:
            response = self._inbox.get(timeout=self._timeout_seconds)
        except queue.Empty:
            raise UnavailableError(
                f"{self._target} did not answer within {self._timeout_seconds} s"
            ) from None
        if isinstance(response, LockstepError):
            raise response
        return response

    def _words(self, mask: Any) -> Words:
        if mask.HasField("dense"):
            self._masks[mask.id] = np.frombuffer(mask.dense, "<i4")
        elif mask.HasField("sparse"):
            bits = np.zeros(-(-mask.token_count // 32) * 32, np.uint8)
            bits[list(mask.sparse.ids)] = 1
            self._masks[mask.id] = np.packbits(bits, bitorder="little").view("<i4")
        return self._masks[mask.id]


def failure_of(result: Any) -> LockstepError | None:
    return (
        error_of(_CODES[result.error.code], result.error.message)
        if result.HasField("error")
        else None
    )


def _pump(call: Any, inbox: "queue.SimpleQueue[Any]", target: str) -> None:
    try:
        for response in call:
            inbox.put(response)
        inbox.put(UnavailableError(f"{target} ended the stream"))
    except grpc.RpcError as error:
        inbox.put(from_rpc(error, target))


def _end(call: Any, outbox: "queue.SimpleQueue[Any]") -> None:
    outbox.put(None)
    call.cancel()
