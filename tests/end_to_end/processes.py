"""Runs Lockstep's servers on loopback, on ports that the system chooses."""

import json
import os
import re
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import anthropic
import grpc
import openai
import pytest
from end_to_end.api import TIMEOUT_SECONDS
from grpc_health.v1 import health_pb2, health_pb2_grpc


def environment(**variables):
    """This process's, without the settings that a developer may have made for Lockstep."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("LOCKSTEP_")}
    return inherited | variables


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def error_of(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value


def is_idle(metrics):
    gauges = ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"]
    return not any(metrics[name] for name in gauges)


def openai_client(server, **options):
    options = {"api_key": "none", "max_retries": 0, "timeout": TIMEOUT_SECONDS} | options
    options.setdefault("http_client", openai.DefaultHttpxClient(trust_env=False))
    return openai.OpenAI(base_url=server.url, **options)


def anthropic_client(server, **options):
    options = {"api_key": "none", "max_retries": 0, "timeout": TIMEOUT_SECONDS} | options
    options.setdefault("http_client", anthropic.DefaultHttpxClient(trust_env=False))
    return anthropic.Anthropic(base_url=server.root_url, **options)


def post_json(server, path, body, **headers):
    """The status, and the reply's JSON or the list of its events."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(server.root_url + path, data, headers)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        reply = opener.open(request, timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        text = reply.read().decode()
    if "event-stream" not in reply.headers["Content-Type"]:
        return reply.status, json.loads(text)
    events = re.findall(r"^(?:event: (.*)\n)?data: (\{.*)$", text, re.MULTILINE)
    assert all(name == json.loads(data).get("type", "") for name, data in events)
    return reply.status, [json.loads(data) for _, data in events]


def refusing_socket():
    """Holds a port on which nobody listens."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held


def address_of(held):
    return f"127.0.0.1:{held.getsockname()[1]}"


class Server:
    """A running program. Leaving it as a context stops it, and checks that it stopped cleanly."""

    def __init__(self, *command, listen="127.0.0.1:0", wait_for="ready", **variables):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*map(str, command), "--listen", listen, "--metrics", "127.0.0.1:0"],
                stderr=log,
                env=environment(**variables),
            )
        self.wait_for_log(f'(info: |"message":"){wait_for}')
        self.address = self.wait_for_log(r'listening on ([^\s"]+)')[1]
        self.metrics_url = self.wait_for_log(r'metrics at ([^\s"]+)')[1]
        self.channel = grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        self.channel.close()
        try:
            if error_type is None and self.process.returncode is None:
                self.stop()
        finally:
            self.kill()
            print(self._log.read_text())
            self._folder.cleanup()

    @property
    def url(self):
        """Of the HTTP API."""
        return self.wait_for_log(r"API at (\S+)")[1]

    @property
    def root_url(self):
        return self.url.removesuffix("/v1")

    def log(self):
        return self._log.read_text()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(TIMEOUT_SECONDS) == 0, self.log()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def wait_for_log(self, pattern):
        def search():
            has_ended = self.process.poll() is not None
            found = re.search(pattern, self._log.read_text())
            assert found or not has_ended, self._log.read_text()
            return found

        return wait_until(search)

    def is_serving(self, service=""):
        request = health_pb2.HealthCheckRequest(service=service)
        reply = health_pb2_grpc.HealthStub(self.channel).Check(request, timeout=TIMEOUT_SECONDS)
        return reply.status == health_pb2.HealthCheckResponse.SERVING

    def metrics(self):
        """Each series by its name and labels, less the prefix that all of ours have."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.metrics_url, timeout=TIMEOUT_SECONDS) as page:
            found = re.findall(r"^lockstep_(\S+) (\S+)$", page.read().decode(), re.MULTILINE)
        return {name: float(value) for name, value in found}
