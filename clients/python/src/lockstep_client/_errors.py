"""What a call may raise."""

from typing import TYPE_CHECKING, Any

import grpc

if TYPE_CHECKING:
    from lockstep_client._replies import Reply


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
