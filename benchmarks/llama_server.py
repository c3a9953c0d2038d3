"""Runs llama.cpp's server on a free loopback port."""

import contextlib
import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
START_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class LlamaServer:
    """Any number of threads may call it."""

    port: int

    def _send(self, method: str, path: str, body: str | None = None) -> tuple[int, bytes]:
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port)) as connection:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()

    def is_healthy(self) -> bool:
        try:
            return self._send("GET", "/health")[0] == http.client.OK
        except ConnectionError:
            return False

    def post(self, path: str, request: dict[str, Any]) -> Any:
        status, reply = self._send("POST", path, json.dumps(request))
        text = reply.decode(errors="replace")
        if status != http.client.OK:
            sys.exit(f"llama-server answered {path} with {status}: {text[:2000]}")
        return json.loads(text)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def serve(
    program: Path,
    gguf: Path,
    *,
    slot_count: int,
    slot_token_count: int,
    thread_count: int,
    flags: Sequence[str] = (),
) -> Iterator[LlamaServer]:
    """Yields once the model has loaded. Each slot runs one request at a time."""
    server = LlamaServer(_free_port())
    command = [str(program), "--model", str(gguf), "--offline", "--no-ui"]
    command += ["--host", HOST, "--port", str(server.port), "--threads", str(thread_count)]
    command += ["--parallel", str(slot_count), "--ctx-size", str(slot_count * slot_token_count)]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen([*command, *flags], stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + START_TIMEOUT_SECONDS
            while not server.is_healthy():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    tail = log.read()[-2000:].decode(errors="replace")
                    sys.exit(f"llama-server did not start:\n{tail}")
                time.sleep(0.1)
            yield server
        finally:
            process.kill()  # It has nothing to save, and would wait for open requests.
