"""Matchers whose sessions are in a grammar service. They are rebuilt if the connection breaks."""

import contextlib
import itertools
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import grpc

from lockstep_client import _wire
from lockstep_client._errors import InvalidRequestError, UnavailableError
from lockstep_client._sessions import SessionStream, failure_of
from lockstep_client._states import Session, State, Target
from lockstep_client.vocabulary import Vocabulary

_RETRY_PAUSE_SECONDS = 0.1


@dataclass
class _Handle:
    id: int
    stream_number: int = 0  # The session is open only while that is the present stream.


class RemoteEngine:
    def __init__(
        self,
        vocabulary: Vocabulary,
        target: str,
        token: str | None,
        tls: _wire.Tls | None,
        timeout_seconds: float,
    ) -> None:
        self._vocabulary = vocabulary
        self._channel = _wire.connect(grpc, target, tls)
        self._stream_arguments = (target, _wire.metadata_of(token), timeout_seconds)
        self._timeout_seconds = timeout_seconds
        self._lock = threading.Lock()
        self._stream: SessionStream | None = None
        self._stream_number = 0
        self._vocabulary_hash = ""
        self._ids = itertools.count(1)
        self._dropped: list[Session] = []  # They are closed with the next call.

    def close(self) -> None:
        self._channel.close()

    def drop(self, session: Session) -> None:
        self._dropped.append(session)

    def flush(self) -> None:
        with contextlib.suppress(UnavailableError, ValueError), self._lock:
            if self._stream is not None:  # Otherwise the sessions have gone with it.
                self._try([], endings=False)

    def move(self, targets: Sequence[Target], endings: bool) -> list[State | None]:
        deadline = time.monotonic() + self._timeout_seconds
        while True:
            try:
                with self._lock:
                    return self._try(targets, endings)
            except UnavailableError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_PAUSE_SECONDS)

    def _is_open(self, session: Session) -> bool:
        return session.handle is not None and session.handle.stream_number == self._stream_number

    def _try(self, targets: Sequence[Target], endings: bool) -> list[State | None]:
        if self._stream is None:
            self._stream = SessionStream(self._channel, *self._stream_arguments)
            self._stream_number += 1
        try:
            self._open(
                self._stream,
                [each for each, _ in targets if not self._is_open(each)],
            )
            return self._advance(self._stream, targets, endings)
        except InvalidRequestError:
            raise
        except BaseException:  # Results may still be on their way.
            self._stream.close()
            self._stream = None
            raise

    def _open(self, stream: SessionStream, sessions: list[Session]) -> None:
        if not sessions:
            return
        for session in sessions:
            session.handle, session.tokens = _Handle(next(self._ids)), []
        if not self._vocabulary_hash:
            self._vocabulary_hash = self._put_vocabulary(stream)
        vocabulary = {"vocabulary_hash": self._vocabulary_hash}
        results = stream.call(
            [{"session_id": s.handle.id, "open": s.opening | vocabulary} for s in sessions]
        )
        for session, (result, _) in zip(sessions, results, strict=True):
            if result.HasField("opened"):
                session.handle.stream_number = self._stream_number
        for result, _ in results:
            if error := failure_of(result):
                raise error
        if left := [session for session in sessions if not self._is_open(session)]:
            self._vocabulary_hash = ""  # This replica lacks it.
            self._open(stream, left)

    def _put_vocabulary(self, stream: SessionStream) -> str:
        tokens: list[dict[str, Any]] = [{"text": token} for token in self._vocabulary.tokens]
        for kind, ids in [
            ("SPECIAL", self._vocabulary.control_ids),
            ("END", self._vocabulary.end_ids),
        ]:
            for token_id in ids:
                tokens[token_id]["kind"] = f"TOKEN_KIND_{kind}"
        [(result, _)] = stream.call([{"put_vocabulary": {"tokens": tokens}}])
        if error := failure_of(result):
            raise error
        return str(result.stored_vocabulary.vocabulary_hash)

    def _advance(
        self, stream: SessionStream, targets: Sequence[Target], endings: bool
    ) -> list[State | None]:
        operations: list[dict[str, Any]] = []
        while self._dropped:
            if self._is_open(dropped := self._dropped.pop()):
                operations.append({"session_id": dropped.handle.id, "close": {}})
                dropped.handle = None
        places = []
        for session, tokens in targets:
            kept = session.shared_count(tokens)
            if kept < len(session.tokens):
                operations.append(
                    {"session_id": session.handle.id, "roll_back": {"position": kept}}
                )
                del session.tokens[kept:]
            places.append(len(operations))
            advance = {"position": kept, "token_ids": tokens[kept:]}
            operations.append(
                {
                    "session_id": session.handle.id,
                    "advance": advance,
                    "want": {"mask": True, "ending": endings},
                }
            )
        results = stream.call(operations)
        states: list[State | None] = []
        for (session, tokens), place in zip(targets, places, strict=True):
            result, words = results[place]
            if words is None:
                states.append(None)
                continue
            session.tokens, state = list(tokens), result.state
            ending = (
                list(state.ending_token_ids) if endings and not state.is_ending_unknown else None
            )
            states.append(
                State(words, state.is_sentence, state.is_finished, ending, state.is_ending_final)
            )
        for place in places:
            if (error := failure_of(results[place][0])) and "is not allowed" not in str(error):
                raise error
        return states
