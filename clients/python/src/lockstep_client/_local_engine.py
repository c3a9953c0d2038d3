"""Matchers whose sessions are in this process, in the package lockstep-grammar."""

import contextlib
import functools
import json
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lockstep_client._errors import InvalidRequestError
from lockstep_client._states import Session, State, Target, Words
from lockstep_client.vocabulary import Vocabulary

try:
    import lockstep_grammar as library
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "masks without a server need the package lockstep-grammar: see docs/library.md",
        name=error.name,
    ) from error

_KINDS = ("json_schema", "regex", "choice", "lark", "gbnf", "structural_tag")
_CACHE_LIMITS = ("max_cache_bytes", "max_open_lexer_bytes")
_CACHED_GRAMMAR_COUNT = 128


@contextlib.contextmanager
def _as_invalid_request() -> Iterator[None]:
    try:
        yield
    except (library.GrammarError, TypeError, UnicodeError) as error:
        raise InvalidRequestError(str(error)) from error


@functools.lru_cache(_CACHED_GRAMMAR_COUNT)
def _compile(fields_json: str) -> library.Grammar:
    options = json.loads(fields_json)
    [kind] = options.keys() & _KINDS
    text = options.pop(kind)
    if "start_rule" in options:
        options["start"] = options.pop("start_rule")
    if kind == "choice":
        text = json.dumps(text["texts"])
    if not isinstance(text, str):
        raise InvalidRequestError(f"{kind}: expected a text")
    text.encode()  # It names the place of a lone surrogate.
    return library.Grammar(kind, text, **options)


def compile_grammar(fields: Mapping[str, Any]) -> library.Grammar:
    """`fields` are those of the proto's Grammar, and any limits. Recent grammars are cached."""
    with _as_invalid_request():
        return _compile(json.dumps(fields, sort_keys=True, default=operator.index))


def index_vocabulary(vocabulary: Vocabulary, limits: Mapping[str, int]) -> library.Vocabulary:
    with _as_invalid_request():
        return library.Vocabulary(
            vocabulary.tokens, vocabulary.end_ids, vocabulary.control_ids, **limits
        )


class LocalEngine:
    def __init__(
        self, vocabulary: Vocabulary, thread_count: int, limits: Mapping[str, int]
    ) -> None:
        self._limits = dict(limits)
        of_caches = {name: self._limits.pop(name) for name in _CACHE_LIMITS if name in limits}
        self._vocabulary = index_vocabulary(vocabulary, of_caches)
        compile_grammar({"regex": ""} | self._limits)  # So that a bad limit is refused now.
        self._word_count = -(-self._vocabulary.token_count // 32)
        with _as_invalid_request():
            self._pool = library.ThreadPool(thread_count)

    def close(self) -> None:
        """Its memory and its threads go with the last reference to it."""

    def drop(self, session: Session) -> None:
        session.handle = None

    def flush(self) -> None:
        """A dropped session has ended already."""

    def move(self, targets: Sequence[Target], endings: bool) -> list[State | None]:
        bitmask = np.empty((len(targets), self._word_count), np.int32)
        states: list[State | None] = [None] * len(targets)
        with _as_invalid_request():
            rows = [
                (session.handle, row)
                for row, (session, tokens) in enumerate(targets)
                if self._advance(session, tokens)
            ]
            library.fill_bitmasks(rows, bitmask, self._pool)
        for matcher, row in rows:
            states[row] = _state_of(matcher, bitmask[row], endings)
        return states

    def _advance(self, session: Session, tokens: list[int]) -> bool:
        if session.handle is None:
            session.tokens = []
            session.handle = library.Matcher(
                compile_grammar(session.opening["grammar"] | self._limits),
                self._vocabulary,
                strips_leading_space=session.opening["strips_leading_space"],
            )
        kept_count = session.shared_count(tokens)
        session.handle.roll_back(len(session.tokens) - kept_count)
        del session.tokens[kept_count:]
        count = kept_count + session.handle.accept(tokens[kept_count:])
        session.tokens += tokens[kept_count:count]
        return bool(count == len(tokens))


def _state_of(matcher: library.Matcher, words: Words, endings: bool) -> State:
    ending, is_final = None, False
    if endings:
        with contextlib.suppress(library.LimitError):
            ending, is_final = matcher.ending()
    return State(words, matcher.is_complete, matcher.is_finished, ending, is_final)
