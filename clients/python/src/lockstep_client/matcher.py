"""Lockstep's masks for any engine, from a grammar service or from the library."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import Self, Unpack

from lockstep_client import _wire
from lockstep_client._errors import InvalidRequestError
from lockstep_client._remote_engine import RemoteEngine
from lockstep_client._requests import Constraint, grammar_of
from lockstep_client._states import Engine, Session, State, Words
from lockstep_client.vocabulary import Vocabulary

__all__ = ["GrammarClient", "Matcher", "State"]


class GrammarClient:
    """Makes matchers for one vocabulary. Any number of threads may use it."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        target: str = "127.0.0.1:50052",
        *,
        token: str | None = None,
        tls: _wire.Tls | None = None,
        timeout_seconds: float = 10,
    ) -> None:
        """Connects to a grammar service.

        If the connection breaks, matchers are rebuilt on a new one, for up to `timeout_seconds`.
        """
        if not vocabulary.end_ids:
            raise InvalidRequestError("the vocabulary has no end token")
        self.vocabulary = vocabulary
        self._engine: Engine = RemoteEngine(vocabulary, target, token, tls, timeout_seconds)

    @classmethod
    def in_process(cls, vocabulary: Vocabulary, *, thread_count: int = 0, **limits: int) -> Self:
        """Computes the masks in this process, with the package lockstep-grammar.

        A batch is filled on `thread_count` threads, by default one for each CPU. The limits are the
        service's flags with underscores, such as `max_compile_steps`.
        """
        from lockstep_client._local_engine import LocalEngine

        client = cls.__new__(cls)
        client.vocabulary = vocabulary
        client._engine = LocalEngine(vocabulary, thread_count, limits)
        return client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.close()

    def allocate_bitmask(self, row_count: int = 1) -> Words:
        return np.zeros((row_count, -(-len(self.vocabulary.tokens) // 32)), np.int32)

    def matcher(
        self, *, strips_leading_space: bool = False, **constraint: Unpack[Constraint]
    ) -> "Matcher":
        """At the empty text. A constraint that cannot be enforced raises InvalidRequestError.

        With `strips_leading_space`, a space that begins the first token is no part of the text.
        """
        grammar = grammar_of(constraint)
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
        targets = [(matcher._session, list(map(int, tokens))) for matcher, tokens in moves]
        states = self._engine.move(targets, endings)
        for (matcher, _), (_, tokens), state in zip(moves, targets, states, strict=True):
            if state is not None:
                matcher._tokens, matcher._state = tokens, state
        return states


class Matcher:
    """One text under one constraint, for one thread at a time. GrammarClient.matcher makes it."""

    def __init__(self, client: GrammarClient, opening: dict[str, Any], tokens: list[int]) -> None:
        self._client = client
        self._session = Session(opening)
        self._tokens = tokens
        self._state: State | None = None
        weakref.finalize(self, client._engine.drop, self._session)

    @property
    def tokens(self) -> list[int]:
        return list(self._tokens)

    def state(self) -> State:
        if self._state is None:
            self._client.move([(self, self._tokens)])
        if self._state is None:
            raise InvalidRequestError("the constraint no longer allows the tokens so far")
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
        self._client._engine.drop(self._session)
        self._client._engine.flush()
