"""Which rows of a results file a resumed job keeps.

A request's hash covers its message as the caller gave it, before the job adds a date or a seed.
"""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from lockstep_client._errors import InvalidRequestError
from lockstep_client._replies import ModelInfo
from lockstep_client._requests import build_call, schema_text

Row = Mapping[str, Any]

_VERSION_1_DATE = "2024-07-26"


def _hash(identity: bytes) -> str:
    return hashlib.sha256(identity).hexdigest()[:16]


def hash_of_call(call: Any) -> str:
    return _hash(call.SerializeToString(deterministic=True))


def hash_of_error(error: InvalidRequestError) -> str:
    """For a request that cannot be sent."""
    return _hash(str(error).encode(errors="replace"))


def job_date_of(row: Row) -> str | None:
    """The date of the job that wrote the row, if the row shows it."""
    if row.get("receipt_version") == 1:
        return _VERSION_1_DATE
    return None if row.get("has_own_date") else row.get("date")


def _as_in_version_1(options: Mapping[str, Any]) -> dict[str, Any]:
    """That client left out zeros, sent Pydantic's own schemas, and had both switches always on."""
    old = {k: v for k, v in options.items() if k not in ("forced_end", "literal_schema")}
    old |= {name: old.get(name) or None for name in ("temperature", "top_k", "min_p")}
    if old.get("schema") is not None:
        old["schema"] = schema_text(old["schema"], is_literal=True)
    return old


def is_reply_to(row: Row, request_hash: str, prompt: Any, options: Mapping[str, Any]) -> bool:
    """Whether the row answers this request, under any budget."""
    if row["request_hash"] == request_hash:
        return True
    try:
        if row.get("receipt_version") == 1:
            options = _as_in_version_1(options)
        return any(
            hash_of_call(build_call("Generate", prompt, {**options, "max_tokens": budget}))
            == row["request_hash"]
            for budget in (row.get("max_tokens"), None)
        )
    except (TypeError, ValueError):  # Then no earlier job can have sent it.
        return False


def has_more_room(row: Row, call: Any, info: ModelInfo | None) -> bool:
    """Whether the reply was cut by a smaller budget than it would have now."""
    if row["finish_reason"] == "stop":
        return False
    used_count = row["prompt_token_count"] + row["max_tokens"]
    if call.generation.HasField("max_tokens"):
        is_larger = bool(call.generation.max_tokens > row["max_tokens"])
        return is_larger and (info is None or info.context_token_count > used_count)
    return info is not None and info.context_token_count > used_count


def keep_seed(row: Row, call: Any) -> None:
    """So that a sample that is done again goes on as it began."""
    if call.generation.temperature > 0 and not call.generation.HasField("seed"):
        call.generation.seed = row["seed"]


def is_lasting_error(row: Row, request_hash: str) -> bool:
    """A request that was too long is sent again: if it still is, it fails before any work."""
    was_too_long = re.search(r"\bthe (context|budget)\b", row["error"])
    return row["request_hash"] == request_hash and not row.get("can_retry") and not was_too_long
