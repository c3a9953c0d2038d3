"""Requests as Python's callers write them, and as the protos have them."""

import functools
import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, get_origin

import pydantic
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import Required, TypedDict

from lockstep_client import _wire
from lockstep_client._errors import InvalidRequestError
from lockstep_client._types.generator import ValidatingJsonSchema

# A user's message, a chat as OpenAI's API has it, or token ids.
Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int]


class SchemaOptions(TypedDict, total=False):
    """A JSON Schema's options. They apply to the schemas of tools too."""

    any_key_order: bool
    lenient: bool
    literal_schema: bool
    max_whitespace_bytes: int
    whitespace_pattern: str
    max_digit_count: int


class Constraint(SchemaOptions, total=False):
    """At most one of the first six."""

    schema: Any  # A type that Pydantic knows, or a JSON Schema as a dict or as text.
    regex: str
    choice: Sequence[str]
    lark: str
    gbnf: str
    structural_tag: Mapping[str, Any] | str
    start: str


class Settings(SchemaOptions, total=False):
    """compute.proto says what each one means."""

    system: str
    raw: bool
    tools: Sequence[Mapping[str, Any]]
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any]
    parallel_tool_calls: bool
    lenient_tools: bool
    variables: Mapping[str, Any]
    date: str
    schema_description: str
    continue_final_message: bool
    add_generation_prompt: bool
    hide_schema: bool
    forced_end: bool
    no_forced_end: bool
    max_tokens: int
    min_tokens: int
    ignore_eos: bool
    max_reasoning_tokens: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    seed: int
    sample_index: int
    stop: str | Sequence[str]
    stop_token_ids: Sequence[int]
    logit_bias: Mapping[int, float]
    presence_penalty: float
    frequency_penalty: float
    repetition_penalty: float
    logprobs: int
    prompt_logprobs: int
    choice_probabilities: bool
    cache_salt: str


class Options(Constraint, Settings, total=False):
    pass


class Request(Options, total=False):
    """An item of a bulk job."""

    prompt: Required[Prompt]


_KINDS = ("schema", "regex", "choice", "lark", "gbnf", "structural_tag")
_OF_CHATS = (
    "system",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "lenient_tools",
    "variables",
    "date",
    "schema_description",
    "continue_final_message",
    "add_generation_prompt",
)
_SEED_BIT_COUNT = 53  # As many as any JSON reader keeps.


def adapter_of(kind: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)


def _schema_of_type(kind: Any, is_literal: bool) -> str:
    generator = GenerateJsonSchema if is_literal else ValidatingJsonSchema
    try:
        return _json(adapter_of(kind).json_schema(schema_generator=generator))
    except pydantic.PydanticUserError as error:
        raise InvalidRequestError(f"the request cannot be sent: {error}") from error


_schema_of_class = functools.lru_cache(maxsize=256)(_schema_of_type)


def schema_text(schema: Any, *, is_literal: bool) -> str:
    """For the literal reading, a type gets the schema that Pydantic itself writes."""
    if isinstance(schema, str):
        return schema
    if isinstance(schema, Mapping | bool):
        return _json(schema)
    # Python 3.10 takes list[int] for a class, and equal aliases may list their members otherwise.
    is_class = isinstance(schema, type) and get_origin(schema) is None
    return (_schema_of_class if is_class else _schema_of_type)(schema, is_literal)


def given_options(options: Mapping[str, Any], known: Any) -> dict[str, Any]:
    """Less those that are None. `known` is the TypedDict that names them."""
    for name in options.keys() - known.__annotations__.keys():
        raise InvalidRequestError(f"there is no option {name!r}")
    return {name: value for name, value in options.items() if value is not None}


def take_grammar(options: dict[str, Any]) -> dict[str, Any]:
    """Takes a constraint's options out, and returns the fields of its message."""
    grammar = {k: options.pop(k) for k in Constraint.__annotations__ if k in options}
    kinds = [kind for kind in _KINDS if kind in grammar]
    if not kinds and "tools" in options and "start" not in grammar:
        # These are options of the tools' schemas.
        return {k: v for k, v in grammar.items() if v is not False} if options["tools"] else {}
    if grammar and len(kinds) != 1:
        raise InvalidRequestError(f"{', '.join(grammar)}: give exactly one of {', '.join(_KINDS)}")
    if "schema" in grammar:
        grammar["json_schema"] = schema_text(
            grammar.pop("schema"), is_literal=grammar.get("literal_schema", False)
        )
    if isinstance(grammar.get("structural_tag"), Mapping):
        grammar["structural_tag"] = _json(grammar["structural_tag"])
    if isinstance(grammar.get("choice"), str):
        raise InvalidRequestError("choice: expected a list of texts, but found one text")
    if not isinstance(grammar.get("choice", ()), Iterable):
        raise InvalidRequestError("choice: expected a list of texts")
    if "choice" in grammar:
        grammar["choice"] = {"texts": list(grammar["choice"])}
    if "start" in grammar:
        grammar["start_rule"] = grammar.pop("start")
    return grammar


def grammar_of(constraint: Mapping[str, Any]) -> dict[str, Any]:
    """The same for options that must be a Constraint, and nothing else."""
    if grammar := take_grammar(given_options(constraint, Constraint)):
        return grammar
    raise InvalidRequestError(f"give one of {', '.join(_KINDS)}")


def _message(turn: Mapping[str, Any]) -> dict[str, Any]:
    extra = {name: value for name, value in turn.items() if value is not None}
    role, content = extra.pop("role", ""), extra.pop("content", "")
    if not isinstance(content, str):
        if not all(isinstance(part, Mapping) and "text" in part for part in content):
            raise InvalidRequestError("a message's content is a text, or a list of parts with text")
        content = "".join(part["text"] for part in content)
    return {"role": role, "content": content, "extra_json": _json(extra) if extra else ""}


def _chat(turns: Sequence[Mapping[str, Any]], options: dict[str, Any]) -> dict[str, Any]:
    if "system" in options:
        turns = [{"role": "system", "content": options["system"]}, *turns]
    chat: dict[str, Any] = {"messages": [_message(turn) for turn in turns]}
    chat |= {f"{k}_json": _json(options[k]) for k in ("tools", "variables") if k in options}
    for name in options.keys() & {
        "date",
        "lenient_tools",
        "schema_description",
        "continue_final_message",
    }:
        chat[name] = options[name]
    chat["no_parallel_tool_calls"] = not options.get("parallel_tool_calls", True)
    chat["no_generation_prompt"] = not options.get("add_generation_prompt", True)
    match options.get("tool_choice", "auto"):
        case "auto" | "none" | "required" as choice:
            chat["tool_choice"] = f"TOOL_CHOICE_{choice.upper()}"
        case {"function": {"name": name}} | {"custom": {"name": name}}:
            chat["tool_name"] = name
        case {"allowed_tools": {"mode": "auto" | "required" as mode, "tools": [_, *_] as tools}}:
            chat["tool_choice"] = f"TOOL_CHOICE_{mode.upper()}"
            named = [tool.get("custom") or tool.get("function") or {} for tool in tools]
            chat["allowed_tool_names"] = [each.get("name", "") for each in named]
        case other:
            raise InvalidRequestError(
                f"tool_choice: {other!r} is not auto, none, required, a tool or allowed_tools"
            )
    return chat


def _take_prompt(prompt: Any, options: dict[str, Any]) -> dict[str, Any]:
    if isinstance(prompt, bytes | bytearray) or prompt is None:
        raise InvalidRequestError("the prompt must be a text, a list of messages or token ids")
    of_chat = {name: options.pop(name) for name in _OF_CHATS if name in options}
    is_raw = options.pop("raw", False)
    turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    is_chat = all(isinstance(turn, Mapping) for turn in turns)
    if is_chat and not is_raw:
        return {"chat": _chat(turns, of_chat)}
    if of_chat or (is_chat and not isinstance(prompt, str)):
        what = ", ".join(of_chat) or "messages"
        raise InvalidRequestError(f"{what}: a raw prompt does not go through the chat template")
    return {"text": prompt} if is_chat else {"token_ids": {"ids": turns}}


def build_call(method: str, prompt: Any, options: Mapping[str, Any], n: int | None = None) -> Any:
    """The request of Generate or GenerateStream. It always asks for a receipt."""
    fields = given_options(options, Options)
    try:
        if grammar := take_grammar(fields):
            fields["constraint"] = grammar
        fields["prompt"] = _take_prompt(prompt, fields)
        if isinstance(fields.get("stop"), str):
            fields["stop"] = [fields["stop"]]
        if "logit_bias" in fields:
            fields["logit_bias"] = {int(k): v for k, v in fields["logit_bias"].items()}
        generation = fields | {"receipt": True, "n": n}
        return _wire.request_type(_wire.COMPUTE, method)(generation=generation)
    except InvalidRequestError:
        raise
    except (TypeError, ValueError, pydantic.PydanticUserError) as error:
        raise InvalidRequestError(f"the request cannot be sent: {error}") from error


def draw_seed(call: Any) -> None:
    """So that a retry gives the same answer."""
    if call.generation.temperature > 0 and not call.generation.HasField("seed"):
        call.generation.seed = secrets.randbits(_SEED_BIT_COUNT)
