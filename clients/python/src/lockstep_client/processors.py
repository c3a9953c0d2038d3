"""Logits processors for transformers and llama-cpp-python. Neither engine is imported here."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self, Unpack

from lockstep_client._guide import Guide
from lockstep_client._requests import Constraint
from lockstep_client._states import State, unpack
from lockstep_client.matcher import GrammarClient

FinishReason = Literal["stop", "length", "forced_end"]


class _Processor:
    """Finds each row's state from its tokens alone, so rows may be reordered or taken back."""

    def __init__(
        self,
        client: GrammarClient,
        max_new_tokens: int | None = None,
        *,
        forced_end: bool = False,
        strips_leading_space: bool | None = None,
        **constraint: Unpack[Constraint],
    ) -> None:
        """With `forced_end`, a valid ending is written within the engine's `max_new_tokens`.

        Without `strips_leading_space`, the vocabulary says whether the engine strips it.
        """
        self._client = client
        self._guide = Guide(
            client,
            max_new_tokens,
            forced_end=forced_end,
            strips_leading_space=strips_leading_space,
            **constraint,
        )
        self.reset()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees its sessions. No engine tells a processor that it is done."""
        self._guide.close()

    def reset(self) -> None:
        """Takes the next input for a prompt. Needed only if that is the last output, unchanged."""
        self._prompts: NDArray[Any] | None = None
        self._longest_count = 0
        self._guide.forced.clear()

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
        return [self._guide.to_end(row) for row in rows[:, width:].tolist()]

    def _forbidden(self, rows: NDArray[Any], token_count: int) -> NDArray[np.bool_]:
        outputs = self._outputs(rows)
        states = self._client.move(
            self._guide.moves(outputs), endings=self._guide.budget is not None
        )
        allowed = np.zeros((len(outputs), token_count), np.bool_)
        for row, output, state in zip(allowed, outputs, states, strict=True):
            if state is not None:  # Beam search keeps other rows when too few tokens are allowed.
                row[:] = unpack(self._guide.allowed_words(output, state), token_count)
        return ~allowed

    def _state_after(self, tokens: Sequence[int]) -> State | None:
        """It uses a session of its own, since the processor may have been closed."""
        with contextlib.closing(self._guide.matchers[0].fork()) as matcher:
            return self._client.move([(matcher, tokens)])[0]

    def _finish_reason(self, output: Sequence[int]) -> FinishReason:
        tokens = self._guide.to_end(list(output))
        if not tokens or tokens[-1] not in self._guide.end_ids:
            state = self._state_after(tokens)
            if state is None or not self._guide.must_end(state):
                return "length"
            tokens.append(self._guide.end_ids[0])
        return "forced_end" if any(whole == tokens for _, whole in self._guide.forced) else "stop"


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

    def finish_reason(self, completion: Mapping[str, Any]) -> FinishReason:
        """For what the last `create_completion` returned. Only "stop" is a natural end."""
        [choice], tokens, seen = (
            completion["choices"],
            self._client.vocabulary.tokens,
            self._guide.matchers[0].tokens,
        )
        text, seen_text = choice["text"].encode(), b"".join(tokens[each] for each in seen)
        if not text.startswith(seen_text):
            return "length"
        # No processor is shown the last token, so it is found by its bytes.
        if rest := text[len(seen_text) :]:
            allowed = np.flatnonzero(self._guide.matchers[0].state().allowed(len(tokens))).tolist()
            last = [token for token in allowed if tokens[token] == rest][:1]
        else:
            last = self._guide.end_ids[:1] if self._guide.matchers[0].is_sentence else []
        return self._finish_reason([*seen, *last])

    @property
    def was_forced(self) -> bool:
        """Whether the last output's ending was written for the model."""
        return bool(self._guide.forced)
