"""Runs Lockstep's services on loopback, and reaches them from Python."""

import contextlib
import functools
import http.client
import importlib
import queue
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

grpc = importlib.import_module("grpc")  # It has no type stubs.

ANY_PORT = "127.0.0.1:0"
START_TIMEOUT_SECONDS = 600


@functools.cache
def protos(service: str) -> tuple[Any, Any]:
    """The messages and the stubs of "compute" or "grammar"."""
    source = Path(__file__).resolve().parents[1] / "proto"
    files = [str(file.relative_to(source)) for file in source.rglob("*.proto")]
    with tempfile.TemporaryDirectory() as folder:
        outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{source}", *outputs]
        subprocess.run([*protoc, *files], check=True)
        sys.path.append(folder)
        name = f"lockstep.{service}.v1.{service}_pb2"
        return importlib.import_module(name), importlib.import_module(f"{name}_grpc")


class Service:
    """One of the two programs. It keeps its addresses when it is started again."""

    def __init__(self, command: list[str], log: Path) -> None:
        self._command = command
        self._log = log
        self.address = self._metrics_address = ANY_PORT

    def start(self) -> None:
        """Returns once it is ready."""
        addresses = ["--listen", self.address, "--metrics", self._metrics_address]
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*self._command, *addresses], stderr=log)
        self.address = self._await_log(r"listening on (\S+)\n")
        self._metrics_address = self._await_log(r"metrics \D*([\d.]+:\d+)\D")
        self._await_log(r": (ready)\n")

    def _await_log(self, pattern: str) -> str:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not (found := re.search(pattern, self.log_text())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{self._command[0]} did not start:\n{self.log_text()}")
            time.sleep(0.02)
        return found[1]

    def log_text(self) -> str:
        return self._log.read_text(errors="replace")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def connect(self) -> Any:
        """A channel, which the caller closes."""
        options = {"grpc.enable_http_proxy": 0, "grpc.max_receive_message_length": -1}
        options |= {"grpc.initial_reconnect_backoff_ms": 200, "grpc.max_reconnect_backoff_ms": 500}
        return grpc.insecure_channel(self.address, list(options.items()))

    def metrics(self) -> dict[str, float]:
        """By name and labels, without `lockstep_`."""
        connection = http.client.HTTPConnection(self._metrics_address, timeout=30)
        with contextlib.closing(connection):
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        series = re.findall(r"^lockstep_(.+) (\S+)$", text, re.MULTILINE)
        return {name: float(value) for name, value in series}


@contextlib.contextmanager
def run(build: Path, service: str, *flags: object) -> Iterator[Service]:
    """`service` is "compute" or "grammar"."""
    program = build / "bin" / f"lockstep-{service}"
    if not program.is_file():
        sys.exit(f"{program}: no such file")
    with tempfile.TemporaryDirectory() as folder:
        running = Service([str(word) for word in (program, *flags)], Path(folder) / "log")
        try:
            running.start()
            yield running
        finally:
            running.kill()


class SessionStream:
    """A call of RunSessions, used by one thread."""

    def __init__(self, channel: Any) -> None:
        self._messages, stubs = protos("grammar")
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        stub = stubs.GrammarServiceStub(channel)
        self._responses = stub.RunSessions(iter(self._requests.get, None))

    def call(self, **operation: Any) -> tuple[Any, float]:
        """The result for session 1, and its round trip in microseconds."""
        request = self._messages.RunSessionsRequest(operations=[{"session_id": 1, **operation}])
        start = time.perf_counter_ns()
        self._requests.put(request)
        response = next(self._responses)
        return response.results[0], (time.perf_counter_ns() - start) / 1000

    def call_all(self, operations: list[dict[str, Any]]) -> Iterator[Any]:
        """The results, in the order in which they come."""
        self._requests.put(self._messages.RunSessionsRequest(operations=operations))
        left_count = len(operations)
        while left_count:
            results = next(self._responses).results
            left_count -= len(results)
            yield from results

    def close(self) -> None:
        self._requests.put(None)
