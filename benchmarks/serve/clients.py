"""Streams greedy outputs from Lockstep and from llama-server. Any number of threads may call.

A client shares its cores with the server, so it only notes the time of each message, and parses
them once the stream has ended.
"""

import contextlib
import http.client
import json
import sys
import time
from dataclasses import dataclass
from typing import Any, Protocol

from benchmarks import llama_server, services
from benchmarks.extraction import Task
from benchmarks.serve.replies import Arrival, Reply

MAX_TOKEN_COUNT = 160
TIMEOUT_SECONDS = 1800


@dataclass(frozen=True)
class Request:
    task: Task
    prompt_token_ids: list[int]  # They show the schema, whether or not it is enforced.


class Client(Protocol):
    def stream(self, request: Request) -> Reply: ...

    def metrics(self) -> dict[str, float]:
        """Lockstep's; llama-server gives none."""


@dataclass(frozen=True)
class LockstepClient:
    service: services.Service
    channel: Any
    is_constrained: bool

    def stream(self, request: Request) -> Reply:
        messages, _ = services.protos("compute")
        generation: dict[str, Any] = {"max_tokens": MAX_TOKEN_COUNT}
        generation["prompt"] = {"token_ids": {"ids": request.prompt_token_ids}}
        if self.is_constrained:
            generation["constraint"] = {"json_schema": request.task.schema}
        body = messages.GenerateStreamRequest(generation=generation).SerializeToString()
        call = self.channel.unary_stream("/lockstep.compute.v1.ComputeService/GenerateStream")

        start = time.perf_counter()
        try:
            received = [(time.perf_counter(), raw) for raw in call(body, timeout=TIMEOUT_SECONDS)]
        except services.grpc.RpcError as error:
            sys.exit(f"Lockstep answered {request.task.id}: {error.code().name}: {error.details()}")

        parts = [(at, messages.GenerateStreamResponse.FromString(raw)) for at, raw in received]
        counts = [(at - start, len(part.output.token_ids)) for at, part in parts]
        return Reply(
            arrivals=[Arrival(seconds, count) for seconds, count in counts if count],
            text="".join(part.output.text for _, part in parts),
            token_ids=[token_id for _, part in parts for token_id in part.output.token_ids],
            digest=parts[-1][1].summary.digest,
        )

    def metrics(self) -> dict[str, float]:
        return self.service.metrics()


@dataclass(frozen=True)
class LlamaClient:
    server: llama_server.LlamaServer
    is_constrained: bool

    def stream(self, request: Request) -> Reply:
        fields = {"prompt": request.prompt_token_ids, "n_predict": MAX_TOKEN_COUNT, "stream": True}
        # Its cheapest way to be greedy: temperature alone would pass over the vocabulary again.
        fields |= {"temperature": 0, "top_k": 1, "samplers": ["top_k"], "cache_prompt": True}
        if self.is_constrained:
            fields["json_schema"] = json.loads(request.task.schema)
        body = json.dumps(fields)
        connection = http.client.HTTPConnection(
            llama_server.HOST, self.server.port, timeout=TIMEOUT_SECONDS
        )

        start = time.perf_counter()
        with contextlib.closing(connection):
            connection.request("POST", "/completion", body, {"Content-Type": "application/json"})
            received = [(time.perf_counter(), line) for line in connection.getresponse()]

        parts = [(at, json.loads(line[5:])) for at, line in received if line.startswith(b"data:")]
        if not parts or not parts[-1][1].get("stop"):
            tail = b"".join(line for _, line in received)[-2000:].decode(errors="replace")
            sys.exit(f"llama-server answered {request.task.id}: {tail}")
        # A token that ends within a character has no message, so go by the running count.
        arrivals, seen_count = [], 0
        for at, part in parts:
            if part["tokens_predicted"] > seen_count:
                arrivals.append(Arrival(at - start, part["tokens_predicted"] - seen_count))
                seen_count = part["tokens_predicted"]
        return Reply(
            arrivals=arrivals,
            text="".join(part["content"] for _, part in parts),
            token_ids=[token_id for _, part in parts for token_id in part["tokens"]],
        )

    def metrics(self) -> dict[str, float]:
        return {}


def growth(before: dict[str, float], client: Client) -> dict[str, float]:
    """Of each metric, since `before`."""
    return {name: value - before[name] for name, value in client.metrics().items()}
