"""A logits processor for vLLM: `--logits-processors lockstep_client.vllm:LockstepProcessor`.

A request gives its constraint as `extra_args={"lockstep": {"schema": ...}}`, or as the same object
in JSON text, which is all that `vllm_xargs` can carry over HTTP.
"""

import itertools
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from lockstep_client._errors import InvalidRequestError
from lockstep_client._guide import Guide, only_token
from lockstep_client._local_engine import compile_grammar
from lockstep_client._requests import grammar_of
from lockstep_client._states import Words
from lockstep_client._torch_masks import apply_bitmask
from lockstep_client.matcher import GrammarClient
from lockstep_client.vocabulary import Vocabulary

_logger = logging.getLogger("vllm.lockstep")  # vLLM shows only the loggers below its own.
_MASKING_PARAMETERS = ("min_tokens", "allowed_token_ids", "bad_words", "structured_outputs")


def _options_of(sampling_params: Any) -> dict[str, Any] | None:
    options = (sampling_params.extra_args or {}).get("lockstep")
    if isinstance(options, str):
        options = json.loads(options)
    if options is not None and not isinstance(options, Mapping):
        raise InvalidRequestError("lockstep: expected an object with a constraint")
    return None if options is None else dict(options)


@dataclass
class _Request:
    # A processor cannot fail one request, and an end token would pass for a complete output. So a
    # request that has failed has no guide, and repeats one token until its budget is spent.
    filler: Words
    guide: Guide | None = None
    output: list[int] = field(default_factory=list)  # As far as it has been read from the device.
    # For this step: its rows of logits, and the output so far at each.
    rows: list[int] = field(default_factory=list)
    outputs: list[list[int]] = field(default_factory=list)


class LockstepProcessor(LogitsProcessor):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        model = vllm_config.model_config
        end_ids = model.try_get_generation_config().get("eos_token_id")
        end_ids = [end_ids] if isinstance(end_ids, int) else end_ids or []
        vocabulary = Vocabulary.from_transformers(cached_tokenizer_from_config(model), end_ids)
        vocabulary = vocabulary.cut_to(req_states.vocab_size)
        self._client = GrammarClient.in_process(vocabulary)
        self._token_ids = range(len(vocabulary.tokens))
        self._states = req_states
        self._requests: dict[int, _Request] = {}  # By slot.
        controls = set(vocabulary.control_ids) - set(vocabulary.end_ids)
        self._filler_ids = [*sorted(controls), vocabulary.tokens.index(b" ")]

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        if (options := _options_of(sampling_params)) is None:
            return
        for name in ("forced_end", "strips_leading_space"):
            if not isinstance(options.get(name, False), bool):
                raise InvalidRequestError(f"{name}: expected true or false")
        options.pop("strips_leading_space", None)
        if options.pop("forced_end", False) and sampling_params.max_tokens is None:
            raise InvalidRequestError("forced_end needs max_tokens")
        for name in _MASKING_PARAMETERS:
            if getattr(sampling_params, name):
                raise InvalidRequestError(f"{name} could forbid all that the constraint allows")
        compile_grammar(grammar_of(options))

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._requests.pop(req_idx, None)
        if (options := _options_of(sampling_params)) is None:
            return False
        # vLLM decodes the output together with the prompt, which keeps a leading space.
        options.setdefault("strips_leading_space", False)
        ids = itertools.chain(self._filler_ids, self._token_ids)
        filler = next(each for each in ids if each not in sampling_params.all_stop_token_ids)
        request = self._requests[req_idx] = _Request(only_token(filler))
        try:
            request.guide = Guide(self._client, sampling_params.max_tokens, **options)
        except InvalidRequestError as error:
            _logger.error("a request's constraint cannot be enforced: %s", error)
        return True

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        if self._requests.keys().isdisjoint(ctx.idx_mapping_np.tolist()):
            return logits
        bitmask = np.full((logits.shape[0], -(-logits.shape[1] // 32)), -1, np.int32)
        for request in self._gather(ctx):
            for row, words in zip(request.rows, self._allowed_words(request), strict=True):
                bitmask[row, : len(words)] = words
                bitmask[row, len(words) :] = 0
        apply_bitmask(logits, torch.from_numpy(bitmask).to(logits.device))
        return logits

    def _gather(self, ctx: Any) -> list[_Request]:
        """Finds the output at each row. A request has one more row for each draft token."""
        found = []
        columns = (ctx.expanded_idx_mapping, ctx.expanded_local_pos, ctx.input_ids, ctx.pos)
        for row, (slot, draft_count, token, position) in enumerate(
            zip(*(column.tolist() for column in columns), strict=True)
        ):
            if (request := self._requests.get(slot)) is None:
                continue
            start = int(self._states.prompt_len.np[slot])
            if draft_count > 0:
                request.outputs.append([*request.outputs[-1], token])
            elif position + 1 < start:
                continue  # vLLM discards the logits within a prompt.
            else:
                unread = slice(start + len(request.output), position + 1)
                request.output += self._states.all_token_ids.gpu[slot, unread].tolist()
                request.rows, request.outputs = [], [request.output[: position + 1 - start]]
                found.append(request)
            request.rows.append(row)
        return found

    def _allowed_words(self, request: _Request) -> list[Words]:
        found: list[Words] = []
        if request.guide:
            try:
                self._add_allowed_words(request.guide, request.outputs, found)
            except InvalidRequestError as error:
                _logger.error("a request's constraint has failed: %s", error)
                request.guide = None
        # The rows after a draft token that is not allowed are never used, but need a token.
        return found + [request.filler] * (len(request.rows) - len(found))

    def _add_allowed_words(
        self, guide: Guide, outputs: list[list[int]], found: list[Words]
    ) -> None:
        for matcher, output in guide.moves([guide.to_end(each) for each in outputs]):
            if found and output[-1] not in self._token_ids:
                return  # A draft token may be a row of padding.
            [state] = self._client.move([(matcher, output)], endings=guide.budget is not None)
            if state is None and not found:
                raise InvalidRequestError("vLLM has taken a token that the constraint forbids")
            if state is None:
                return
            found.append(guide.allowed_words(output, state))
