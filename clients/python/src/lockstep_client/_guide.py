"""One constraint for a logits processor: its matchers, and the one forced ending that all share."""

from collections.abc import Sequence

import numpy as np
from typing_extensions import Unpack

from lockstep_client._errors import InvalidRequestError
from lockstep_client._requests import Constraint
from lockstep_client._states import State, Words
from lockstep_client.matcher import GrammarClient, Matcher

# A processor cannot take a token back, so it forces the ending this many tokens early, or a
# quarter of the budget: the next token may lengthen it.
_RESERVED_TOKEN_COUNT = 12


def only_token(token: int) -> Words:
    words = np.zeros(token // 32 + 1, np.uint32)
    words[-1] = 1 << token % 32
    return words.view(np.int32)


class Guide:
    """Finds what each output may go on with from its tokens alone, in any order of outputs."""

    def __init__(
        self,
        client: GrammarClient,
        max_new_tokens: int | None = None,
        *,
        forced_end: bool = False,
        strips_leading_space: bool | None = None,
        **constraint: Unpack[Constraint],
    ) -> None:
        if forced_end and max_new_tokens is None:
            raise InvalidRequestError("forced_end needs the engine's max_new_tokens")
        if strips_leading_space is None:
            strips_leading_space = client.vocabulary.strips_leading_space
        self.budget = max_new_tokens if forced_end else None
        self.matchers = [client.matcher(strips_leading_space=strips_leading_space, **constraint)]
        self.end_ids = sorted(client.vocabulary.end_ids)
        # Whole outputs with a forced ending, and where each ending starts.
        self.forced: list[tuple[int, list[int]]] = []
        self._token_count = len(client.vocabulary.tokens)

    def close(self) -> None:
        for matcher in self.matchers:
            matcher.close()

    def moves(self, outputs: Sequence[list[int]]) -> list[tuple[Matcher, list[int]]]:
        """For GrammarClient.move, which must be asked for endings if there is a budget."""
        while len(self.matchers) < len(outputs):
            self.matchers.append(self.matchers[0].fork())
        return list(zip(self.matchers, outputs, strict=False))

    def to_end(self, tokens: list[int]) -> list[int]:
        """Without the padding after an end token."""
        ends = (tokens.index(end) + 1 for end in self.end_ids if end in tokens)
        return tokens[: min(ends, default=len(tokens))]

    def must_end(self, state: State) -> bool:
        """Whether the text is complete and cannot go on."""
        if not state.is_sentence:
            return False
        allowed = state.allowed(self._token_count)
        return bool(allowed.sum() == allowed[self.end_ids].sum())

    def allowed_words(self, output: list[int], state: State) -> Words:
        """A bitmask of the tokens that may follow. It may be shorter than the vocabulary."""
        token = output[-1] if state.is_finished else self._forced_token(output, state)
        return state.words if token is None else only_token(token)

    def _forced_token(self, output: list[int], state: State) -> int | None:
        for start, whole in self.forced:
            if start <= len(output) < len(whole) and whole[: len(output)] == output:
                return whole[len(output)]
        if self.budget is None or state.ending is None:
            return None
        # A sentence whose next token might not be one is ended too.
        reserved_count = min(_RESERVED_TOKEN_COUNT, self.budget // 4)
        ending_count = len(state.ending) + (0 if state.is_ending_final else 1)
        if len(output) + ending_count + reserved_count < self.budget or self.must_end(state):
            return None
        self.forced.append((len(output), [*output, *state.ending, self.end_ids[0]]))
        return self.forced[-1][1][len(output)]
