"""Requests over HTTP that are malformed, oversized, slow or unusual, written byte by byte."""

import http.client
import json
import random
import socket
import urllib.parse

import pytest
from end_to_end.api import TIMEOUT_SECONDS
from end_to_end.processes import is_idle, wait_until

BODY = json.dumps({"prompt": "a", "structured_outputs": {"choice": ["yes"]}}).encode()
ENDLESS = {"prompt": "a", "structured_outputs": {"regex": "[a-z]{100000}"}}
CANCELLED = 'request_failure_total{code="CANCELLED"}'
POST = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n"


def post(body=BODY, headers=b""):
    return POST + headers + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def connect(server, data=b""):
    address = urllib.parse.urlsplit(server.url)
    connection = socket.create_connection((address.hostname, address.port), TIMEOUT_SECONDS)
    connection.sendall(data)
    return connection


def read_reply(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


def assert_it_serves(server):
    with connect(server, post()) as connection:
        assert read_reply(connection)[1]["choices"][0]["text"] == "yes"


@pytest.fixture(scope="module")
def server(start_tiny, grammar_server):
    limits = ["--max-request-bytes", 100_000, "--http-timeout", 2]
    with start_tiny(grammar_server.address, "--http", 0, *limits) as running:
        yield running


BAD = {
    "not HTTP": (b"\x16\x03\x01\x02\x00 hello\r\n\r\n", 400, "not HTTP"),
    "gRPC": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400, "not HTTP/1.1"),
    "a bad length": (POST + b"Content-Length: -1\r\n\r\n", 400, "Content-Length"),
    "two lengths": (post(headers=b"Transfer-Encoding: chunked\r\n"), 400, "not HTTP"),
    "a bad chunk": (POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400, "chunk"),
    "a huge header": (post(headers=b"X: " + b"a" * 40_000 + b"\r\n"), 431, "header"),
    "a huge length": (POST + b"Content-Length: 99999999999\r\n\r\n", 413, "--max-request-bytes"),
    "a huge body": (post(b" " * 5_000_000), 413, "--max-request-bytes"),
    "huge chunks": (
        POST + b"Transfer-Encoding: chunked\r\n\r\n" + b"a\r\n0123456789\r\n" * 20_000,
        413,
        "--max-request-bytes",
    ),
    "gzip": (post(headers=b"Content-Encoding: gzip\r\n"), 415, "Content-Encoding"),
    "no body": (POST + b"\r\n", 400, "not JSON"),
    "broken JSON": (post(b'{"prompt": '), 400, "line 1, column"),
    "not UTF-8": (post(b'{"prompt": "\xff"}'), 400, "not JSON"),
    "deep JSON": (post(b"[" * 50_000), 400, "not JSON"),
    "a list": (post(b"[]"), 400, "a JSON object"),
    "an unknown route": (b"GET /v1/\xff HTTP/1.1\r\n\r\n", 404, "/v1/chat/completions"),
    "a wrong method": (b"GET /v1/completions HTTP/1.1\r\n\r\n", 405, "POST"),
    "a slow header": (POST, 408, "--http-timeout"),
    "a slow body": (post()[:-1], 408, "--http-timeout"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_request_gets_a_clear_answer_and_disturbs_nobody(server, name):
    data, status, message = BAD[name]
    with connect(server, data) as connection:
        assert_it_serves(server)
        answer = read_reply(connection)
    assert (answer[0], message in answer[1]["error"]["message"]) == (status, True), answer


def test_many_silent_connections_are_closed_and_disturb_nobody(server):
    silent = [connect(server) for _ in range(200)]
    assert_it_serves(server)
    for connection in silent:
        with connection:
            assert connection.recv(1) == b""


def test_one_connection_takes_requests_in_any_pieces_and_forms(server):
    chunked = POST + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY)
    data = (
        post()
        + chunked
        + b"HEAD /health HTTP/1.1\r\n\r\n"
        + post(b"\xef\xbb\xbf" + BODY, b"Connection: close\r\n")
    )
    seeded = random.Random(1)
    with connect(server) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data:
            size = seeded.randint(1, 40)
            connection.sendall(data[:size])
            data = data[size:]
        answers = connection.makefile("rb").read()
    assert (answers.count(b"HTTP/1.1 200 OK"), answers.count(b'"text":"yes"')) == (4, 3)


def test_a_client_that_waits_for_leave_to_send_gets_it(server):
    with connect(server, post(headers=b"Expect: 100-continue\r\n")[: -len(BODY)]) as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert read_reply(connection)[0] == 200


def test_http_1_0_gets_its_stream_without_chunks(server):
    body = json.dumps(json.loads(BODY) | {"stream": True}).encode()
    with connect(server, post(body).replace(b"1.1", b"1.0")) as connection:
        assert connection.makefile("rb").read().endswith(b"}\n\ndata: [DONE]\n\n")


def test_a_closed_connection_cancels_its_request(server):
    before = server.metrics()[CANCELLED]
    with connect(server, post(json.dumps(ENDLESS).encode())):
        wait_until(lambda: not is_idle(server.metrics()))
    wait_until(lambda: is_idle(server.metrics()))
    assert server.metrics()[CANCELLED] == before + 1


def test_a_reader_that_stalls_is_dropped(server):
    before = server.metrics()[CANCELLED]
    address = urllib.parse.urlsplit(server.url)
    with socket.socket() as stalled:
        # These keep the kernel's buffers small at both ends.
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        stalled.connect((address.hostname, address.port))
        stalled.sendall(post(json.dumps(ENDLESS | {"stream": True, "logprobs": 64}).encode()))
        assert_it_serves(server)
        wait_until(lambda: server.metrics()[CANCELLED] == before + 1)


def test_damaged_requests_never_end_the_server(server):
    seeded = random.Random(2)
    for _ in range(300):
        data = bytearray(post())
        for _ in range(seeded.randint(1, 3)):
            data[seeded.randrange(len(data))] = seeded.randrange(256)
        connect(server, data).close()
    assert_it_serves(server)


def test_connections_past_the_limit_are_told_and_a_drain_finishes_a_stream(
    start_tiny, grammar_server
):
    with start_tiny(grammar_server.address, "--http", 0, "--max-http-connections", 1) as limited:
        request = ENDLESS | {"stream": True, "max_tokens": 3000}
        with connect(
            limited, post(json.dumps(request).encode(), b"Connection: close\r\n")
        ) as first:
            first.recv(1)
            with connect(limited, post()) as second:
                assert read_reply(second)[0] == 503
            limited.process.terminate()
            assert b"data: [DONE]" in first.makefile("rb").read()
        assert limited.process.wait(TIMEOUT_SECONDS) == 0
