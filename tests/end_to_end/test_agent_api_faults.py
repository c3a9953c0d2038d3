"""Malformed, oversized and abandoned requests on the routes of the agents' APIs."""

import json
import random

import anthropic
import pytest
from end_to_end.processes import Server, anthropic_client, is_idle, post_json, wait_until
from end_to_end.test_agent_apis import RESPONSE_EVENT
from end_to_end.test_http import CANCELLED, connect, read_reply

TOKEN = "a-token-for-this-test"
KEY = {"x-api-key": TOKEN}
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": 'start: "a"'}
BODIES = {
    "/v1/responses": {
        "instructions": "a",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "a"}]},
            {"type": "reasoning", "summary": [], "content": [{"text": "a"}]},
            {"type": "custom_tool_call", "call_id": "1", "name": "f", "input": "a"},
            {"type": "custom_tool_call_output", "call_id": "1", "output": "a"},
        ],
        "tools": [
            {"type": "custom", "name": "f", "format": GRAMMAR},
            {"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "g"}]},
        ],
        "tool_choice": {
            "type": "allowed_tools",
            "mode": "auto",
            "tools": [{"type": "custom", "name": "f"}],
        },
        "text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}},
        "reasoning": {"effort": "low"},
        "include": [],
        "max_output_tokens": 2,
    },
    "/v1/messages": {
        "system": [{"type": "text", "text": "a"}],
        "messages": [
            {"role": "user", "content": "a"},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "1", "content": "a"}],
            },
        ],
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "f"},
        "thinking": {"type": "enabled", "budget_tokens": 1},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
        "stop_sequences": ["a"],
        "max_tokens": 2,
    },
    "/tokenize": {"messages": [{"role": "user", "content": "a"}], "return_token_strs": True},
    "/detokenize": {"tokens": [1, 2]},
}
BODIES["/v1/messages/count_tokens"] = BODIES["/v1/messages"]
ENDLESS = {"structured_outputs": {"regex": "[a-z]{100000}"}}
ENDLESS_BODIES = {
    "/v1/responses": ENDLESS | {"input": "a"},
    "/v1/messages": ENDLESS
    | {"messages": [{"role": "user", "content": "a"}], "max_tokens": 100_000},
}


@pytest.fixture(scope="module")
def start(build, thinker, tmp_path_factory):
    token_file = tmp_path_factory.mktemp("token") / "token"
    token_file.write_text(TOKEN)
    folder = thinker.process.args[thinker.process.args.index("--model") + 1]
    flags = ["--model", folder, "--http", 0, "--token-file", token_file, "--threads", 1]
    flags += ["--served-model-name", "m", "--max-request-bytes", 10**6, "--http-timeout", 2]
    return lambda *more: Server(build / "bin/lockstep", "serve", *flags, *more)


@pytest.fixture(scope="module")
def server(start):
    with start() as running:
        yield running


def head(path, size, more=""):
    headers = f"x-api-key: {TOKEN}\r\n{more}Content-Length: {size}\r\n"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n".encode()


def assert_is_error_of(path, reply):
    assert reply["error"]["message"]
    if path.startswith("/v1/messages"):
        assert (reply["type"], set(reply["error"])) == ("error", {"type", "message"})
    else:
        assert set(reply["error"]) == {"message", "type", "param", "code"}


@pytest.mark.parametrize("path", BODIES)
def test_a_bad_request_gets_its_own_apis_error_and_disturbs_nobody(server, path):
    requests = [
        (head(path, 1) + b"{", 400),
        (head(path, 2) + b"[]", 400),
        (head(path, 13) + b'{"model":"x"}', 404),
        (head(path, 10**9), 413),
        (head(path, 2, "Content-Encoding: gzip\r\n"), 415),
        (head(path, 2, f"X: {'a' * 40_000}\r\n"), 431),
        (head(path, 2).replace(b"POST", b"GET"), 405),
        (head(path, 2).replace(TOKEN.encode(), b"wrong"), 401),
        (head(path, 2), 408),
    ]
    connections = [connect(server, data) for data, _ in requests]
    assert post_json(server, path, BODIES[path], **KEY)[0] == 200
    for connection, (_, expected) in zip(connections, requests, strict=True):
        with connection:
            status, reply = read_reply(connection)
        assert status == expected, reply
        assert_is_error_of(path, reply)


def places(value):
    """Each container in the value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("path", BODIES)
def test_a_value_of_another_type_anywhere_is_answered_or_refused(server, path):
    seeded = random.Random(1)
    body = json.loads(json.dumps(BODIES[path]))
    for container, key in list(places(body)):
        original = container[key]
        for container[key] in [
            None,
            *seeded.sample([-1, True, "", "x", [], [None], {}, {"type": 1}], 3),
        ]:
            status, reply = post_json(server, path, body, **KEY)
            assert status in (200, 400), (body, reply)
            if status == 400:
                assert_is_error_of(path, reply)
        container[key] = original


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("path", ENDLESS_BODIES)
def test_an_abandoned_request_is_cancelled(server, path, is_streamed):
    before = server.metrics()[CANCELLED]
    body = json.dumps(ENDLESS_BODIES[path] | {"stream": is_streamed}).encode()
    with connect(server, head(path, len(body)) + body):
        wait_until(lambda: server.metrics()["num_requests_running"] == 1)
        assert post_json(server, path, BODIES[path], **KEY)[0] == 200
    wait_until(lambda: server.metrics()[CANCELLED] == before + 1 and is_idle(server.metrics()))


def test_anthropics_sdk_sends_the_token_as_its_key(server):
    fields = {"model": "m", "messages": [{"role": "user", "content": "a"}]}
    assert anthropic_client(server, api_key=TOKEN).messages.count_tokens(**fields).input_tokens > 0
    with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
        anthropic_client(server).messages.count_tokens(**fields)


@pytest.mark.parametrize("path", ENDLESS_BODIES)
def test_an_error_in_a_stream_is_its_last_event(start, path):
    with start("--max-session-tokens", 8) as limited:
        status, events = post_json(limited, path, ENDLESS_BODIES[path] | {"stream": True}, **KEY)
    assert (status, events[-1]["type"]) == (200, "error")
    assert "--max-session-tokens" in events[-1]["error"]["message"]
    if path == "/v1/responses":
        typed = [RESPONSE_EVENT.validate_python(event) for event in events]
        assert typed[-2].response.status == "failed"
