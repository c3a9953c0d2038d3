"""A grammar back end for SGLang: `--grammar-backend lockstep`."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import lockstep_grammar as library
import torch
from sglang.srt.constrained.base_grammar_backend import (
    BaseGrammarBackend,
    BaseGrammarObject,
    InvalidGrammarObject,
)
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
from sglang.srt.constrained.torch_ops.token_filter_torch_ops import set_token_filter_torch
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_serving

from lockstep_client._local_engine import index_vocabulary
from lockstep_client._torch_masks import apply_bitmask
from lockstep_client.vocabulary import Vocabulary


class LockstepGrammar(BaseGrammarObject):  # type: ignore[misc]
    """One request's output. SGLang's cache holds one that it only copies."""

    def __init__(self, backend: "LockstepBackend", grammar: library.Grammar) -> None:
        super().__init__()
        self._backend = backend
        self._grammar = grammar
        self._error: library.GrammarError | None = None

    @functools.cached_property
    def _matcher(self) -> library.Matcher:
        return library.Matcher(self._grammar, self._backend.vocabulary)

    def copy(self) -> "LockstepGrammar":
        """At the empty text, as with SGLang's own back ends."""
        return LockstepGrammar(self._backend, self._grammar)

    def accept_token(self, token: int) -> None:
        """A ValueError from here makes SGLang abort the request."""
        if self.is_terminated():
            return
        if self._error:
            raise self._error
        if not self._matcher.accept([token]):
            raise ValueError(f"the constraint does not allow token {token}")
        self.current_token = token  # Without it, SGLang repeats a retracted request's last token.

    def try_accept_tokens(self, tokens: Sequence[int]) -> bool:
        if self._error:
            return False
        try:
            count = self._matcher.accept(tokens)
        except library.GrammarError:
            return False
        if count < len(tokens):
            self._matcher.roll_back(count)
        elif tokens:
            self.current_token = tokens[-1]
        return count == len(tokens)

    def rollback(self, k: int) -> None:
        self._matcher.roll_back(k)
        if k > 0:
            self._error = None  # It belonged to a draft token.

    def is_terminated(self) -> bool:
        return self._matcher.is_finished

    def allocate_vocab_mask(self, vocab_size: int, batch_size: int, device: Any) -> torch.Tensor:
        return torch.full((batch_size, -(-vocab_size // 32)), -1, dtype=torch.int32)

    def fill_vocab_mask(self, vocab_mask: torch.Tensor, idx: int) -> None:
        """An exception from here would end SGLang's scheduler, so it waits for the next token."""
        try:
            self._matcher.fill_bitmask(vocab_mask, idx)
        except library.GrammarError as error:
            self._error = error
            vocab_mask[idx] = -1

    @staticmethod
    def fill_vocab_mask_batched(entries: Sequence[Any], vocab_mask: torch.Tensor) -> None:
        if entries and all(isinstance(each.grammar, LockstepGrammar) for each in entries):
            with contextlib.suppress(library.GrammarError):  # Each row is then tried alone.
                rows = [(each.grammar._matcher, each.row) for each in entries]
                return library.fill_bitmasks(rows, vocab_mask, entries[0].grammar._backend.pool)
        BaseGrammarObject.fill_vocab_mask_batched(entries, vocab_mask)

    @staticmethod
    def reset_vocab_mask(vocab_mask: torch.Tensor) -> None:
        vocab_mask.fill_(-1)

    @staticmethod
    def move_vocab_mask(vocab_mask: torch.Tensor, device: Any) -> torch.Tensor:
        return vocab_mask.to(device, non_blocking=True)

    @staticmethod
    def apply_vocab_mask(logits: torch.Tensor, vocab_mask: torch.Tensor) -> None:
        apply_bitmask(logits, vocab_mask)


class LockstepBackend(BaseGrammarBackend):  # type: ignore[misc]
    def __init__(
        self, tokenizer: Any, vocab_size: int, end_ids: Iterable[int] = (), **schema_options: object
    ) -> None:
        super().__init__()
        vocabulary = Vocabulary.from_transformers(tokenizer, end_ids).cut_to(vocab_size)
        self.vocabulary = index_vocabulary(vocabulary, {})
        self.pool = library.ThreadPool()
        self._schema_options = schema_options

    # While a model reasons, SGLang forbids some tokens with this.
    set_token_filter = staticmethod(set_token_filter_torch)

    def dispatch_json(self, key_string: str) -> Any:
        schema = "{}" if key_string == "$$ANY$$" else key_string
        return self._compile("json_schema", schema, **self._schema_options)

    def dispatch_regex(self, key_string: str) -> Any:
        return self._compile("regex", key_string)

    def dispatch_ebnf(self, key_string: str) -> Any:
        return self._compile("gbnf", key_string)

    def dispatch_structural_tag(self, key_string: str) -> Any:
        return self._compile("structural_tag", key_string, **self._schema_options)

    def _compile(self, kind: str, text: str, **options: object) -> Any:
        try:
            grammar = library.Grammar(kind, text, **options)
            # This finds what the vocabulary cannot write, and computes the first mask on SGLang's
            # compile thread.
            words = torch.empty((1, -(-self.vocabulary.token_count // 32)), dtype=torch.int32)
            library.Matcher(grammar, self.vocabulary).fill_bitmask(words)
        except library.GrammarError as error:
            return InvalidGrammarObject(str(error))
        return LockstepGrammar(self, grammar)


def create_backend(
    _server_args: Any, tokenizer: Any, vocab_size: int, end_ids: Iterable[int] | None
) -> Any:
    """SGLang neither passes its settings to a registered back end, nor wraps it for reasoning."""
    serving = get_serving()
    options = {
        "whitespace_pattern": serving.constrained_json_whitespace_pattern,
        "max_whitespace_bytes": 0
        if serving.constrained_json_disable_any_whitespace
        else serving.constrained_json_max_whitespace_cnt,
    }
    given = {name: value for name, value in options.items() if value is not None}
    backend = LockstepBackend(tokenizer, vocab_size, end_ids or (), **given)
    if not serving.reasoning_parser:
        return backend
    parser = ReasoningParser(
        model_type=serving.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer
    )
    return ReasonerGrammarBackend(
        backend, parser, tokenizer, enable_strict_thinking=serving.enable_strict_thinking
    )
