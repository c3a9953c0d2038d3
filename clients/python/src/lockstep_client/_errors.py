"""What a call may raise. The errors that hold a reply are defined beside it, in _replies.py."""

from typing import Any

import grpc


class LockstepError(Exception):
    can_retry = False


class InvalidRequestError(LockstepError, ValueError):
    """The request or its grammar is at fault. The message names the place."""


class AuthenticationError(LockstepError):
    """The server needs a token, or another one."""


class DeadlineError(LockstepError, TimeoutError):
    """The client's timeout has passed. A bulk job tries again only when it is resumed."""


class OverloadedError(LockstepError):
    """The server's queue is full."""

    can_retry = True


class UnavailableError(LockstepError):
    """The server is away, loading or draining, or has no grammar service."""

    can_retry = True


_BY_CODE: dict[grpc.StatusCode, type[LockstepError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidRequestError,
    grpc.StatusCode.UNAUTHENTICATED: AuthenticationError,
    grpc.StatusCode.DEADLINE_EXCEEDED: DeadlineError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: OverloadedError,
    grpc.StatusCode.UNAVAILABLE: UnavailableError,
    grpc.StatusCode.CANCELLED: UnavailableError,  # A server that stops cancels its calls.
}


def error_of(code: grpc.StatusCode, message: str) -> LockstepError:
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in message:
        return InvalidRequestError(f"{message}; see the server's --max-request-bytes")
    return _BY_CODE.get(code, LockstepError)(message)


def from_rpc(error: Any, target: str) -> LockstepError:
    """`error` is a failed call's, of grpc or of grpc.aio."""
    place = f"{target}: " if error.code() == grpc.StatusCode.UNAVAILABLE else ""
    return error_of(error.code(), f"{place}{error.details()}")
