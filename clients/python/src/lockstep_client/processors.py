"""Logits processors for transformers and llama-cpp-python. Neither engine is imported here."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self, Unpack

from lockstep_client._requests import Constraint
from lockstep_client.matcher import GrammarClient, State

FinishReason = Literal["stop", "length", "forced_end"]

# A processor cannot take a token back, so it forces the ending this many tokens early, or a
# quarter of the budget: the next token may lengthen it.
_RESERVED_TOKEN_COUNT = 12


class _Processor:
    """Finds each row's state from its tokens alone, so rows may be reordered or taken back."""

    def __init__(
        self,
        client: GrammarClient,
        max_new_tokens: int | None = None,
        **constraint: Unpack[Constraint],
    ) -> None:
        """With the engine's `max_new_tokens`, a valid ending is forced before that runs out."""
        self._client = client
        self._budget = max_new_tokens
        self._matchers = [client.matcher(**constraint)]
        self._end_ids = sorted(client.vocabulary.end_ids)
        self.reset()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees its sessions. No engine tells a processor that it is done."""
        for matcher in self._matchers:
            matcher.close()

    def reset(self) -> None:
        """Takes the next input for a prompt. Needed only if that is the last output, unchanged."""
        self._prompts: NDArray[Any] | None = None
        self._longest_count = 0
        self._forced: list[
            tuple[int, list[int]]
        ] = []  # Whole outputs, and where each ending starts.

    def _outputs(self, rows: NDArray[Any]) -> list[list[int]]:
        width = 0 if self._prompts is None else self._prompts.shape[1]
        if (
            self._prompts is None
            or rows.shape[1] == width
            or rows.shape[1] > self._longest_count + 1
            or not np.array_equal(rows[:, :width], self._prompts)
        ):
            self.reset()
            self._prompts, width = rows.copy(), rows.shape[1]
        self._longest_count = max(self._longest_count, rows.shape[1])
        return [self._to_end(row) for row in rows[:, width:].tolist()]

    def _to_end(self, tokens: list[int]) -> list[int]:
        """Without the padding after an end token."""
        ends = (tokens.index(end) + 1 for end in self._end_ids if end in tokens)
        return tokens[: min(ends, default=len(tokens))]

    def _forced_token(self, output: list[int], state: State) -> int | None:
        for start, whole in self._forced:
            if start <= len(output) < len(whole) and whole[: len(output)] == output:
                return whole[len(output)]
        if self._budget is None or state.ending is None:
            return None
        # A sentence whose next token might not be one is ended too.
        reserved_count = min(_RESERVED_TOKEN_COUNT, self._budget // 4)
        if len(output) + len(state.ending) + 1 + reserved_count < self._budget:
            return None
        self._forced.append((len(output), [*output, *state.ending, self._end_ids[0]]))
        return self._forced[-1][1][len(output)]

    def _forbidden(self, rows: NDArray[Any], token_count: int) -> NDArray[np.bool_]:
        outputs = self._outputs(rows)
        while len(self._matchers) < len(outputs):
            self._matchers.append(self._matchers[0].fork())
        moves = list(zip(self._matchers, outputs, strict=False))
        states = self._client.move(moves, endings=self._budget is not None)
        allowed = np.zeros((len(outputs), token_count), np.bool_)
        for row, output, state in zip(allowed, outputs, states, strict=True):
            if state is None:
                continue  # Beam search keeps such rows when too few tokens are allowed.
            if state.is_finished:
                row[output[-1]] = True
            elif (token := self._forced_token(output, state)) is not None:
                row[token] = True
            else:
                row[:] = state.allowed(token_count)
        return ~allowed

    def _finish_reason(self, output: Sequence[int]) -> FinishReason:
        tokens = self._to_end(list(output))
        if not tokens or tokens[-1] not in self._end_ids:
            return "length"
        return "forced_end" if any(whole == tokens for _, whole in self._forced) else "stop"


class TransformersProcessor(_Processor):
    """For `model.generate(logits_processor=[...])`, with any batch, padding, sampling or beams."""

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        forbidden = self._forbidden(input_ids.cpu().numpy(), scores.shape[-1])
        return scores.masked_fill(input_ids.new_tensor(forbidden).bool(), -np.inf)

    def finish_reasons(self, sequences: Any) -> list[FinishReason]:
        """For each row that the last `generate` returned. Only "stop" is a natural end."""
        width = 0 if self._prompts is None else self._prompts.shape[1]
        return [self._finish_reason(row) for row in sequences[:, width:].tolist()]


class LlamaCppProcessor(_Processor):
    """For `Llama.create_completion(logits_processor=...)`, in a LogitsProcessorList."""

    def __call__(self, input_ids: NDArray[Any], scores: NDArray[Any]) -> NDArray[Any]:
        [forbidden] = self._forbidden(np.asarray(input_ids)[None], len(scores))
        return np.where(forbidden, np.float32(-np.inf), scores)

    @property
    def was_forced(self) -> bool:
        """Whether the last output's ending was written for the model."""
        return bool(self._forced)
