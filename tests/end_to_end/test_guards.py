"""The guards that a server has by default: against web pages, other tenants and exhaustion."""

import contextlib
import http.client
import json
import resource
import socket
import urllib.parse
from pathlib import Path

import grpc
import pytest
from end_to_end.api import TIMEOUT_SECONDS, ComputeClient, compute, compute_grpc, raw
from end_to_end.processes import error_of, wait_until

YES = {"prompt": "a", "structured_outputs": {"choice": ["yes"]}}


def port_of(address):
    return urllib.parse.urlsplit(address if "://" in address else f"//{address}").port


def call(server, method="POST", path="/v1/completions", body=YES, **headers):
    """Returns the response, with its JSON as `value`. In a header, PORT is the server's."""
    port = port_of(server.url)
    headers = {name: value.replace("PORT", str(port)) for name, value in headers.items()}
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)
    with contextlib.closing(connection):
        connection.request(method, path, json.dumps(body) if method == "POST" else None, headers)
        response = connection.getresponse()
        response.value = json.loads(response.read())
    return response


@pytest.fixture(scope="module")
def start(start_tiny, grammar_server):
    return lambda *flags, **variables: start_tiny(
        grammar_server.address, "--http", 0, *flags, **variables
    )


@pytest.fixture(scope="module")
def server(start, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "chat.jinja"
    template.write_text("{{ messages[0].content }}")
    with start("--chat-template", template) as running:
        yield running


@pytest.mark.parametrize(
    ("headers", "flag"),
    [
        ({}, None),
        ({"Host": "LocalHost.:PORT"}, None),
        ({"Host": "[::1]:PORT"}, None),
        ({"Host": "10.1.2.3"}, None),
        ({"Host": "host.docker.internal:PORT"}, None),
        ({"Origin": "http://127.0.0.1:PORT"}, None),
        ({"Host": "localhost", "Origin": "https://localhost:443"}, None),
        ({"Host": "page.example:PORT", "Origin": "http://page.example:PORT"}, "--allow-host"),
        ({"Host": "localhost.page.example"}, "--allow-host"),
        ({"Host": "127.0.0.1.page.example"}, "--allow-host"),
        ({"Host": "*"}, "--allow-host"),
        ({"Origin": "https://page.example"}, "--allow-origin"),
        ({"Origin": "http://127.0.0.1:1"}, "--allow-origin"),
        ({"Origin": "null"}, "--allow-origin"),
        ({"Origin": "http://page.example/@127.0.0.1:PORT"}, "--allow-origin"),
    ],
)
def test_without_a_token_only_local_names_and_its_own_pages_are_served(server, headers, flag):
    for response in [call(server, **headers), call(server, "GET", "/v1/models", **headers)]:
        assert response.status == (403 if flag else 200)
        assert flag is None or flag in response.value["error"]["message"]
        assert response.headers["Access-Control-Allow-Origin"] is None
    assert call(server, "GET", "/health", **headers).status == 200


def test_the_flags_add_names_and_an_allowed_page_can_read_its_replies(start):
    flags = ["--allow-origin", "https://app.example", "--allow-origin", "localhost"]
    with start(*flags, LOCKSTEP_ALLOW_HOST="one.example,two.example") as server:
        assert call(server, Host="two.example:PORT").status == 200
        assert call(server, Host="three.example").status == 403
        assert call(server, Origin="http://app.example").status == 403
        for origin in ["https://app.example", "http://localhost:3000"]:
            for method in ["OPTIONS", "POST"]:
                response = call(server, method, Origin=origin)
                assert response.status == 200
                assert response.headers["Access-Control-Allow-Origin"] == origin


def test_a_server_with_a_token_takes_any_name(start, tmp_path):
    (tmp_path / "tokens").write_text("secret")
    with start("--token-file", tmp_path / "tokens") as server:
        foreign = {"Host": "api.example", "Origin": "https://page.example"}
        assert call(server, **foreign).status == 401
        assert call(server, **foreign, Authorization="Bearer secret").status == 200


def test_a_name_that_cannot_be_one_stops_the_start(lockstep, byte_model):
    flags = ["--listen", 0, "--http", 0, "--allow-origin", "https://app.example/page"]
    result = lockstep("serve", "--model", byte_model, *flags)
    assert (result.returncode, "--allow-origin" in result.stderr) == (2, True)


def test_each_bearer_token_has_a_prefix_cache_of_its_own(start, tmp_path):
    (tmp_path / "tokens").write_text("first\nsecond\nthird\n")
    prompt = "A private beginning. " * 8

    def over_http(token):
        usage = call(server, body={"prompt": prompt, "max_tokens": 1}, Authorization=token).value
        return usage["usage"]["prompt_tokens_details"]["cached_tokens"]

    def over_grpc(token):
        request = compute.GenerateRequest(generation=raw(prompt, max_tokens=1))
        stub = compute_grpc.ComputeServiceStub(server.channel)
        reply = stub.Generate(request, metadata=[("authorization", token)])
        return reply.summary.usage.cached_token_count

    with start("--token-file", tmp_path / "tokens") as server:
        assert over_http("Bearer first") == 0
        assert over_http("Bearer second") == 0
        assert over_grpc("Bearer third") == 0
        assert over_http("Bearer third") == over_grpc("bearer first") == 160


@pytest.mark.parametrize("text", ["word " * 400_000, "a" * 2_000_000], ids=["words", "one word"])
def test_a_prompt_far_past_the_context_is_refused_before_it_is_counted(server, text):
    error = error_of(lambda: ComputeClient(server.channel).generate(raw(text)))
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert "the prompt has more than" in error.details()
    chat = {"messages": [{"role": "user", "content": text}]}
    response = call(server, path="/v1/chat/completions", body=chat)
    assert response.status == 400
    assert "the prompt has more than" in response.value["error"]["message"]


def test_more_messages_than_the_context_has_tokens_are_refused_unread(server):
    chat = {"messages": [{"role": "user", "content": "hi"}] * 200_000}
    response = call(server, path="/v1/chat/completions", body=chat)
    assert "the chat has 200000 messages" in response.value["error"]["message"]


def test_a_schema_far_past_the_context_still_gets_its_hint(server):
    schema = {"type": "boolean", "description": "word " * 100_000}
    chat = {"messages": [{"role": "user", "content": "hi"}], "structured_outputs": {"json": schema}}
    response = call(server, path="/v1/chat/completions", body=chat)
    assert "takes most of the prompt's tokens; with --hide" in response.value["error"]["message"]


def connections(stack, address, count, data=b""):
    for _ in range(count):
        stack.enter_context(socket.create_connection(("127.0.0.1", port_of(address)))).sendall(data)


def open_file_count(server):
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


def test_a_body_takes_no_memory_before_it_arrives(server):
    def mapped_bytes():
        pages = Path(f"/proc/{server.process.pid}/statm").read_text().split()[0]
        return int(pages) * resource.getpagesize()

    before = mapped_bytes()
    with contextlib.ExitStack() as stack:
        start = b"POST /v1/completions HTTP/1.1\r\nContent-Length: 16000000\r\n\r\n{"
        connections(stack, server.url, 100, start)
        assert call(server).status == 200
        assert mapped_bytes() - before < 50 * 16_000_000


def test_idle_connections_do_not_block_the_metrics(server):
    with contextlib.ExitStack() as stack:
        connections(stack, server.metrics_url, 100, b"GET /metr")
        assert server.metrics()["num_requests_running"] == 0


def test_every_port_recovers_from_running_out_of_files(start):
    with start("--health", 0) as server:
        health = server.wait_for_log(r"health checks at (\S+)")[1]
        assert call(server).status == 200
        limit = open_file_count(server) + 20
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (limit, limit))
        with contextlib.ExitStack() as stack:
            for address in [server.address, health, server.url, server.metrics_url]:
                connections(stack, address, 40)
            wait_until(lambda: open_file_count(server) == limit)
        assert ComputeClient(server.channel).generate(raw("a", max_tokens=1)).summary.digest
        with grpc.insecure_channel(health, [("grpc.enable_http_proxy", 0)]) as channel:
            grpc.channel_ready_future(channel).result(TIMEOUT_SECONDS)
        assert call(server).status == 200
        assert server.metrics()["num_requests_running"] == 0
