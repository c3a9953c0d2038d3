"""What the compute service answers."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import pydantic

from lockstep_client._errors import LockstepError
from lockstep_client._requests import adapter_of
from lockstep_client._wire import Peer

T = TypeVar("T")


class IncompleteError(LockstepError):
    """The reply holds no value that the model finished."""

    def __init__(self, message: str, reply: "Reply") -> None:
        super().__init__(message, reply)
        self.reply = reply

    def __str__(self) -> str:
        return str(self.args[0])


class ForcedEndError(IncompleteError):
    """With `forced_end`, `value` was ended for the model. It may not be what that meant."""

    def __init__(self, message: str, reply: "Reply", value: Any = None) -> None:
        super().__init__(message, reply)
        self.value = value


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments_json: str

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(json.loads(self.arguments_json))


@dataclass(frozen=True)
class Reply:
    text: str
    finish_reason: Literal["stop", "length", "forced_end"]
    digest: str
    reasoning: str = field(repr=False)
    # Empty unless the finish reason is "stop": a call that was cut is only in the receipt.
    tool_calls: list[ToolCall]
    token_ids: list[int] = field(repr=False)
    prompt_token_count: int = field(repr=False)
    seed: int = field(repr=False)
    fingerprint: str = field(repr=False)
    # These four are empty unless the request asked for them.
    logprobs: list[float] = field(repr=False)
    top_logprobs: list[list[tuple[int, float]]] = field(repr=False)
    prompt_logprobs: list[float] = field(repr=False)
    choice_probabilities: dict[str, float] = field(repr=False)
    left_out: list[str] = field(repr=False)  # What a lenient schema or a tool left unenforced.
    receipt: str = field(repr=False)  # One line of JSON, for `lockstep verify`.

    @classmethod
    def from_receipt(cls, receipt: str) -> "Reply":
        fields = json.loads(receipt)
        calls = fields.get("tool_calls", []) if fields["finish_reason"] == "stop" else []
        probabilities: dict[str, float] = {}
        for index, probability in enumerate(fields.get("choice_probabilities", [])):
            text = fields["request"]["grammar"][index]
            probabilities[text] = probabilities.get(text, 0) + probability
        names = ["text", "finish_reason", "digest", "token_ids", "prompt_token_count", "seed"]
        return cls(
            **{name: fields[name] for name in [*names, "fingerprint"]},
            **{name: fields.get(name, []) for name in ["logprobs", "prompt_logprobs", "left_out"]},
            reasoning=fields.get("reasoning", ""),
            tool_calls=[
                ToolCall(f"call_{fields['digest'][-12:]}_{index}", call["name"], call["arguments"])
                for index, call in enumerate(calls)
            ],
            top_logprobs=[list(map(tuple, step)) for step in fields.get("top_logprobs", [])],
            choice_probabilities=probabilities,
            receipt=receipt,
        )

    def parse(self, kind: type[T]) -> T:
        """The text as an instance. Raises IncompleteError unless the model finished it."""
        if self.finish_reason == "length" or self.tool_calls:
            reason = "called a tool" if self.tool_calls else "ran out of tokens"
            raise IncompleteError(f"the model {reason}, so there is no value", self)
        message = "max_tokens ran out, so the value was ended for the model"
        try:
            value: T = adapter_of(kind).validate_json(self.text)
        except pydantic.ValidationError as error:
            if self.finish_reason == "forced_end":
                raise ForcedEndError(message, self) from error
            raise
        if self.finish_reason == "forced_end":
            raise ForcedEndError(message, self, value)
        return value

    def as_message(self) -> dict[str, Any]:
        """The assistant's turn, to go on with the chat."""
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments_json},
            }
            for call in self.tool_calls
        ]
        extra = {"tool_calls": calls, "reasoning": self.reasoning}
        return {"role": "assistant", "content": self.text} | {k: v for k, v in extra.items() if v}


@dataclass(frozen=True)
class Delta:
    """A stream's next piece, in whole characters."""

    text: str
    reasoning: str
    token_ids: list[int]


@dataclass(frozen=True)
class ModelInfo:
    name: str
    revision: str
    fingerprint: str
    device: str
    context_token_count: int
    date: str  # The day that a chat without a date of its own would see now.

    @classmethod
    def from_message(cls, info: Any) -> "ModelInfo":
        plan = info.plan
        return cls(
            info.name,
            info.revision,
            info.fingerprint,
            plan.device,
            plan.context_token_count,
            info.date,
        )


def replies_of(response: Any) -> list[Reply]:
    return [
        Reply.from_receipt(each.summary.receipt) for each in [response, *response.further_samples]
    ]


class StreamBase:
    """What streams of both kinds keep."""

    _reply: Reply | None = None
    _has_started = False

    @property
    def reply(self) -> Reply:
        """The whole, once the stream has been read to its end."""
        if self._reply is None:
            raise RuntimeError("the stream has not been read to its end")
        return self._reply

    def _start(self, peer: Peer, call: Any) -> Any:
        if self._has_started:
            raise RuntimeError("a stream can be read only once")
        self._has_started = True
        return peer.stream(call)

    def _take(self, part: Any) -> Delta:
        if part.HasField("summary"):
            self._reply = Reply.from_receipt(part.summary.receipt)
        return Delta(part.output.text, part.output.reasoning, list(part.output.token_ids))
