"""The grammar service's masks, for any engine."""

import contextlib
import itertools
import threading
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import grpc
import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self, Unpack

from lockstep_client import _wire
from lockstep_client._errors import InvalidRequestError, UnavailableError
from lockstep_client._requests import Constraint, given_options, take_grammar
from lockstep_client._sessions import SessionStream, Words, failure_of
from lockstep_client.vocabulary import Vocabulary

_RETRY_PAUSE_SECONDS = 0.1


@dataclass(frozen=True)
class State:
    """Where a text stands."""

    words: Words  # Token t is allowed if bit t % 32 of word t // 32 is 1.
    is_sentence: bool
    is_finished: bool  # An end token was taken, so nothing is allowed.
    ending: (
        list[int] | None
    )  # Tokens that make it a sentence, if they were asked for and are known.
    is_ending_final: bool = False  # After those, nothing but an end token is allowed.

    def allowed(self, token_count: int) -> NDArray[np.bool_]:
        """For a row of logits, which may be wider than the vocabulary."""
        bits = np.unpackbits(self.words.view(np.uint8), count=token_count, bitorder="little")
        return bits.view(np.bool_)


class _Session:
    """What the service has of a matcher."""

    def __init__(self, opening: dict[str, Any]) -> None:
        self.opening = opening  # The fields of Open, but for the vocabulary.
        self.stream_number = 0  # It is open only while that is the present stream.
        self.id = 0
        self.tokens: list[int] = []


class GrammarClient:
    """A connection to a grammar service, for one vocabulary. Any number of threads may use it.

    If the connection breaks, matchers are rebuilt on a new one, for up to `timeout_seconds`.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        target: str = "127.0.0.1:50052",
        *,
        token: str | None = None,
        tls: _wire.Tls | None = None,
        timeout_seconds: float = 10,
    ) -> None:
        if not vocabulary.end_ids:
            raise InvalidRequestError("the vocabulary has no end token")
        self.vocabulary = vocabulary
        self._channel = _wire.connect(grpc, target, tls)
        self._stream_arguments = (target, _wire.metadata_of(token), timeout_seconds)
        self._timeout_seconds = timeout_seconds
        self._lock = threading.Lock()
        self._stream: SessionStream | None = None
        self._stream_number = 0
        self._vocabulary_hash = ""
        self._ids = itertools.count(1)
        self._dropped: list[_Session] = []  # They are closed with the next call.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def allocate_bitmask(self, row_count: int = 1) -> Words:
        return np.zeros((row_count, -(-len(self.vocabulary.tokens) // 32)), np.int32)

    def matcher(
        self, *, strips_leading_space: bool = False, **constraint: Unpack[Constraint]
    ) -> "Matcher":
        """At the empty text. A constraint that cannot be enforced raises InvalidRequestError.

        With `strips_leading_space`, a space that begins the first token is no part of the text.
        """
        grammar = take_grammar(given_options(constraint, Constraint))
        if not grammar:
            raise InvalidRequestError("give one of schema, regex, choice, lark and gbnf")
        matcher = Matcher(
            self, {"grammar": grammar, "strips_leading_space": strips_leading_space}, []
        )
        matcher.state()
        return matcher

    def move(
        self, moves: Sequence[tuple["Matcher", Sequence[int]]], *, endings: bool = False
    ) -> list[State | None]:
        """Takes each matcher to the text of those tokens, all in one round trip.

        Gives None where the constraint does not allow them; that matcher stays as it was.
        """
        targets = [
            (matcher._session, [int(token) for token in tokens]) for matcher, tokens in moves
        ]
        deadline = time.monotonic() + self._timeout_seconds
        while True:
            try:
                with self._lock:
                    states = self._try(targets, endings)
                break
            except UnavailableError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_PAUSE_SECONDS)
        for (matcher, _), (_, tokens), state in zip(moves, targets, states, strict=True):
            if state is not None:
                matcher._tokens, matcher._state = tokens, state
        return states

    def _try(self, targets: list[tuple[_Session, list[int]]], endings: bool) -> list[State | None]:
        if self._stream is None:
            self._stream = SessionStream(self._channel, *self._stream_arguments)
            self._stream_number += 1
        try:
            self._open(
                self._stream,
                [each for each, _ in targets if each.stream_number != self._stream_number],
            )
            return self._advance(self._stream, targets, endings)
        except InvalidRequestError:
            raise
        except BaseException:  # Results may still be on their way.
            self._stream.close()
            self._stream = None
            raise

    def _open(self, stream: SessionStream, sessions: list[_Session]) -> None:
        if not sessions:
            return
        for session in sessions:
            session.id, session.tokens = next(self._ids), []
        if not self._vocabulary_hash:
            self._vocabulary_hash = self._put_vocabulary(stream)
        vocabulary = {"vocabulary_hash": self._vocabulary_hash}
        results = stream.call(
            [{"session_id": s.id, "open": s.opening | vocabulary} for s in sessions]
        )
        for session, (result, _) in zip(sessions, results, strict=True):
            if result.HasField("opened"):
                session.stream_number = self._stream_number
        for result, _ in results:
            if error := failure_of(result):
                raise error
        if left := [
            session for session in sessions if session.stream_number != self._stream_number
        ]:
            self._vocabulary_hash = ""  # This replica lacks it.
            self._open(stream, left)

    def _put_vocabulary(self, stream: SessionStream) -> str:
        tokens: list[dict[str, Any]] = [{"text": token} for token in self.vocabulary.tokens]
        for kind, ids in [
            ("SPECIAL", self.vocabulary.control_ids),
            ("END", self.vocabulary.end_ids),
        ]:
            for token_id in ids:
                tokens[token_id]["kind"] = f"TOKEN_KIND_{kind}"
        [(result, _)] = stream.call([{"put_vocabulary": {"tokens": tokens}}])
        if error := failure_of(result):
            raise error
        return str(result.stored_vocabulary.vocabulary_hash)

    def _advance(
        self, stream: SessionStream, targets: list[tuple[_Session, list[int]]], endings: bool
    ) -> list[State | None]:
        operations: list[dict[str, Any]] = []
        while self._dropped:
            if (dropped := self._dropped.pop()).stream_number == self._stream_number:
                operations.append({"session_id": dropped.id, "close": {}})
                dropped.stream_number = 0
        places = []
        for session, tokens in targets:
            kept = _shared_count(session.tokens, tokens)
            if kept < len(session.tokens):
                operations.append({"session_id": session.id, "roll_back": {"position": kept}})
                del session.tokens[kept:]
            places.append(len(operations))
            advance = {"position": kept, "token_ids": tokens[kept:]}
            operations.append(
                {
                    "session_id": session.id,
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


def _shared_count(old: list[int], new: list[int]) -> int:
    if new[: len(old)] == old:
        return len(old)
    return sum(
        1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))
    )


class Matcher:
    """One text under one constraint, for one thread at a time. GrammarClient.matcher makes it."""

    def __init__(self, client: GrammarClient, opening: dict[str, Any], tokens: list[int]) -> None:
        self._client = client
        self._session = _Session(opening)
        self._tokens = tokens
        self._state: State | None = None
        weakref.finalize(self, client._dropped.append, self._session)

    @property
    def tokens(self) -> list[int]:
        return list(self._tokens)

    def state(self) -> State:
        if self._state is None:
            self._client.move([(self, self._tokens)])
        if self._state is None:
            raise InvalidRequestError("the grammar service no longer allows the tokens so far")
        return self._state

    @property
    def is_sentence(self) -> bool:
        return self.state().is_sentence

    @property
    def is_finished(self) -> bool:
        return self.state().is_finished

    def fill_bitmask(self, bitmask: Any, row: int = 0) -> None:
        """Fills a row of an int32 array or CPU tensor of [row, ceil(V / 32)]. 1 allows a token."""
        target, words = np.asarray(bitmask), self.state().words
        if target.dtype != np.int32 or target.ndim != 2 or target.shape[1] < len(words):
            raise ValueError(
                f"expected int32 rows of {len(words)} words or more, "
                f"but found {target.dtype} {target.shape}"
            )
        target[row, : len(words)] = words
        target[row, len(words) :] = 0

    def accept(self, tokens: Sequence[int]) -> bool:
        """Takes all of them, or none."""
        return self._client.move([(self, [*self._tokens, *tokens])])[0] is not None

    def check(self, tokens: Sequence[int]) -> int:
        """How many of them could be taken. It does not move."""
        start, state = self._tokens, self._state
        try:
            if self.accept(tokens):
                return len(tokens)
            return next(index for index, token in enumerate(tokens) if not self.accept([token]))
        finally:
            self._tokens, self._state = start, state

    def roll_back(self, count: int) -> None:
        if not 0 <= count <= len(self._tokens):
            raise ValueError(f"cannot take back {count} of {len(self._tokens)} tokens")
        self._tokens, self._state = self._tokens[: len(self._tokens) - count], None

    def fork(self) -> "Matcher":
        return Matcher(self._client, self._session.opening, self.tokens)

    def close(self) -> None:
        """Frees its session now. One that is garbage is freed with the client's next call."""
        self._client._dropped.append(self._session)
        with contextlib.suppress(UnavailableError, ValueError), self._client._lock:
            if self._client._stream is not None:  # Otherwise the session has gone with it.
                self._client._try([], endings=False)
