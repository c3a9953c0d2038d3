"""What a matcher needs of the grammar engine, whether that is a service or a library."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.int32]


def unpack(words: Words, token_count: int) -> NDArray[np.bool_]:
    return np.unpackbits(words.view(np.uint8), count=token_count, bitorder="little").view(np.bool_)


@dataclass(frozen=True)
class State:
    """Where a text stands."""

    words: Words  # Token t is allowed if bit t % 32 of word t // 32 is 1.
    is_sentence: bool
    is_finished: bool  # An end token was taken, so nothing is allowed.
    # Tokens that make it a sentence, if they were asked for and are known.
    ending: list[int] | None
    is_ending_final: bool = False  # After those, nothing but an end token is allowed.

    def allowed(self, token_count: int) -> NDArray[np.bool_]:
        """For a row of logits, which may be wider than the vocabulary."""
        return unpack(self.words, token_count)


@dataclass(eq=False)
class Session:
    """What the engine has of a matcher. It is opened by its first move."""

    opening: dict[str, Any]  # The fields of the proto's Open, but for the vocabulary.
    tokens: list[int] = field(default_factory=list)
    handle: Any = None  # The engine's own.

    def shared_count(self, tokens: list[int]) -> int:
        """How many of its tokens `tokens` begins with."""
        if tokens[: len(self.tokens)] == self.tokens:
            return len(self.tokens)
        pairs = zip(self.tokens, tokens, strict=False)
        return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


Target = tuple[Session, list[int]]


class Engine(Protocol):
    def move(self, targets: Sequence[Target], endings: bool) -> list[State | None]:
        """The state of each session after those tokens, or None if they are not allowed."""

    def drop(self, session: Session) -> None:
        """Ends the session soon. It never waits, since the garbage collector calls it."""

    def flush(self) -> None:
        """Ends the dropped sessions now."""

    def close(self) -> None: ...
