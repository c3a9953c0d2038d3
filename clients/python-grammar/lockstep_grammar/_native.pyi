import os
from collections.abc import Iterable, Sequence
from typing import Any

class GrammarError(ValueError):
    """The constraint or an argument is at fault. The message names the place."""

class LimitError(GrammarError):
    """The call needs more work or memory than a limit allows."""

class Vocabulary:
    """A model's tokens, and the caches that all grammars share. Make it once."""

    def __init__(
        self,
        tokens: Sequence[bytes],
        end_ids: Iterable[int],
        control_ids: Iterable[int] = (),
        **limits: int,
    ) -> None: ...
    @staticmethod
    def load(path: str | os.PathLike[str], **limits: int) -> Vocabulary:
        """From a model's folder, a GGUF file, a tokenizer.json or a .tiktoken list."""
    @property
    def token_count(self) -> int: ...

class Grammar:
    """A compiled constraint: json_schema, lark, gbnf, regex, structural_tag or choice."""

    def __init__(self, kind: str, text: str, **options: object) -> None: ...
    @property
    def report(self) -> dict[str, list[str]]: ...

class Matcher:
    """One output under one grammar."""

    def __init__(
        self, grammar: Grammar, vocabulary: Vocabulary, *, strips_leading_space: bool = False
    ) -> None: ...
    def fork(self) -> Matcher: ...
    def accept(self, tokens: Sequence[int]) -> int:
        """Accepts the tokens up to the first that is not allowed, and returns how many."""
    def roll_back(self, count: int) -> None: ...
    def fill_bitmask(self, bitmask: Any, row: int = 0) -> None:
        """`bitmask` is a contiguous int32 array or CPU tensor of [row, ceil(tokens / 32)]."""
    def forced_bytes(self) -> bytes: ...
    def ending(self) -> tuple[list[int], bool]:
        """Tokens that complete the text, and whether only an end token may follow them."""
    @property
    def token_count(self) -> int: ...
    @property
    def is_complete(self) -> bool: ...
    @property
    def is_finished(self) -> bool: ...

class ThreadPool:
    def __init__(self, thread_count: int = 0) -> None:
        """The count includes the calling thread. 0 means one for each CPU."""

def fill_bitmasks(
    rows: Sequence[tuple[Matcher, int]], bitmask: Any, pool: ThreadPool | None = None
) -> None:
    """Fills each matcher's row, in parallel if there is a pool."""
