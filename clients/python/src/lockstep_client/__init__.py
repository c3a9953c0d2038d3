"""A client of Lockstep, which serves language models for structured output."""

from lockstep_client._aio import AsyncClient, AsyncStream
from lockstep_client._client import Client, Stream
from lockstep_client._errors import (
    AuthenticationError,
    DeadlineError,
    InvalidRequestError,
    LockstepError,
    OverloadedError,
    UnavailableError,
)
from lockstep_client._replies import (
    Delta,
    ForcedEndError,
    IncompleteError,
    ModelInfo,
    Reply,
    ToolCall,
)
from lockstep_client._requests import Constraint, Options, Prompt, Request, Settings
from lockstep_client._wire import Tls

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "AuthenticationError",
    "Client",
    "Constraint",
    "DeadlineError",
    "Delta",
    "ForcedEndError",
    "IncompleteError",
    "InvalidRequestError",
    "LockstepError",
    "ModelInfo",
    "Options",
    "OverloadedError",
    "Prompt",
    "Reply",
    "Request",
    "Settings",
    "Stream",
    "Tls",
    "ToolCall",
    "UnavailableError",
]
