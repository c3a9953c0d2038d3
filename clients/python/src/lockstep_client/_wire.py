"""The protos' messages, and channels to a server.

The messages are built from descriptors, in a pool of their own. So they suit any version of
protobuf, and never clash with stubs that the application has generated itself.
"""

import os
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_POOL = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(
    resources.files("lockstep_client").joinpath("protos.binpb").read_bytes()
).file:
    _POOL.Add(_file)

COMPUTE = "lockstep.compute.v1.ComputeService"
GRAMMAR = "lockstep.grammar.v1.GrammarService"

File = str | os.PathLike[str]


def request_type(service: str, name: str) -> Any:
    method = _POOL.FindMethodByName(f"{service}.{name}")
    return message_factory.GetMessageClass(method.input_type)


def method_of(channel: Any, service: str, name: str) -> Any:
    method = _POOL.FindMethodByName(f"{service}.{name}")
    sides = [method.client_streaming, method.server_streaming]
    make = getattr(channel, "_".join("stream" if side else "unary" for side in sides))
    return make(
        f"/{service}/{name}",
        request_serializer=request_type(service, name).SerializeToString,
        response_deserializer=message_factory.GetMessageClass(method.output_type).FromString,
    )


@dataclass(frozen=True)
class Tls:
    """PEM files. Without `ca`, the usual authorities are trusted."""

    ca: File | None = None
    certificate: File | None = None
    key: File | None = None


def connect(module: Any, target: str, tls: Tls | None) -> Any:
    """`module` is grpc or grpc.aio."""
    if target.startswith(("http://", "https://")):
        raise ValueError(f"{target}: give the server's gRPC address, such as 127.0.0.1:50051")
    options = [
        ("grpc.max_receive_message_length", -1),
        ("grpc.lb_policy_name", "round_robin"),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
        # Pings find a server that has vanished in the middle of a call.
        ("grpc.keepalive_time_ms", 30_000),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.enable_http_proxy", int("grpc_proxy" in os.environ)),
    ]
    if tls is None:
        return module.insecure_channel(target, options)
    files = [tls.ca, tls.key, tls.certificate]
    contents = [None if file is None else Path(file).read_bytes() for file in files]
    return module.secure_channel(target, grpc.ssl_channel_credentials(*contents), options)


class Peer:
    """A channel to a compute service, and what each of its calls is given."""

    def __init__(
        self,
        module: Any,
        target: str,
        token: str | None,
        tls: Tls | None,
        timeout_seconds: float | None,
    ) -> None:
        self.target = target
        self.channel = connect(module, target, tls)
        self.options = {"metadata": metadata_of(token), "timeout": timeout_seconds}
        self.generate = method_of(self.channel, COMPUTE, "Generate")
        self._stream = method_of(self.channel, COMPUTE, "GenerateStream")
        self._info = method_of(self.channel, COMPUTE, "GetModelInfo")

    def stream(self, call: Any) -> Any:
        return self._stream(call, **self.options)

    def info(self) -> Any:
        return self._info(request_type(COMPUTE, "GetModelInfo")(), **self.options)


def metadata_of(token: str | None) -> tuple[tuple[str, str], ...]:
    return (("authorization", f"Bearer {token.strip()}"),) if token else ()
