"""What a Python job keeps of its results file, does again, and refuses."""

import asyncio
import contextlib
import datetime
import json
import shutil
from pathlib import Path

import pytest
from end_to_end.processes import Server, wait_until
from lockstep_client import AsyncClient, Client, InvalidRequestError

FINISHED = "e2e_request_latency_seconds_count"
DAY, OTHER_DAY = "2031-04-05", "2032-06-07"


def digits(count, prompt="a"):
    """A request whose reply takes that many tokens."""
    return {"prompt": prompt, "raw": True, "regex": f"[0-9]{{{count}}}"}


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def outcomes(results):
    return [getattr(result, "finish_reason", "error") for result in results]


@pytest.fixture(scope="module")
def chat_model(byte_model, tmp_path_factory):
    folder = shutil.copytree(byte_model, tmp_path_factory.mktemp("chat") / "model")
    (folder / "chat_template.jinja").write_text(
        "{{ strftime_now('%Y-%m-%d') }}{% for m in messages %} {{ m.content }}{% endfor %}"
    )
    return folder


@pytest.fixture(scope="module")
def serve(build, chat_model):
    @contextlib.contextmanager
    def start(*flags, model=chat_model, **options):
        command = [build / "bin/lockstep", "serve", "--model", model, "--threads", 1]
        with Server(*command, *flags, **options) as server, Client(server.address) as client:
            yield server, client

    return start


@pytest.mark.parametrize("is_async", [False, True])
def test_results_of_another_fingerprint_are_refused(serve, tmp_path, is_async):
    out, requests = tmp_path / "out.jsonl", [digits(3), digits(4)]

    async def in_asyncio(address):
        async with AsyncClient(address) as client:
            return [each async for each in client.bulk(requests, output=out)]

    with serve() as (_, client):
        [reply] = client.bulk(requests[:1], output=out)
    before = out.read_text() + '{"id":1,"requ'
    out.write_text(before)
    with (
        serve("--kv-type", "bf16") as (server, client),
        pytest.raises(InvalidRequestError, match=f"fingerprint {reply.fingerprint}, but"),
    ):
        asyncio.run(in_asyncio(server.address)) if is_async else list(
            client.bulk(requests, output=out)
        )
    assert out.read_text() == before


def test_a_server_that_is_replaced_in_a_job_adds_nothing_to_its_file(serve, tmp_path):
    out = tmp_path / "out.jsonl"
    with serve() as (first, client), contextlib.ExitStack() as stack:

        def requests():
            yield digits(3)
            wait_until(lambda: first.metrics()[FINISHED] == 1)
            first.stop()
            stack.enter_context(serve("--kv-type", "bf16", listen=first.address))
            yield digits(4)

        with pytest.raises(InvalidRequestError, match="fingerprint"):
            list(client.bulk(requests(), output=out))
    assert len(read_lines(out)) == 1


def test_a_job_keeps_its_date_on_a_later_day(serve, lockstep, chat_model, tmp_path):
    out = tmp_path / "out.jsonl"
    requests = [{"prompt": "a", "date": "2001-02-03"}, digits(2), "b", "c"]
    with serve("--date", DAY) as (_, client):
        list(client.bulk(requests[:3], max_tokens=3, output=out))
    with serve("--date", OTHER_DAY) as (server, client):
        list(client.bulk(requests, max_tokens=3, output=out))
        assert server.metrics()[FINISHED] == 1
        [fresh] = client.bulk(["c"], max_tokens=3)
    assert [line.get("date") for line in read_lines(out)] == ["2001-02-03", None, DAY, DAY]
    assert json.loads(fresh.receipt)["date"] == OTHER_DAY
    assert lockstep("verify", "--model", chat_model, out).returncode == 0


@pytest.mark.parametrize(("forced_end", "cut"), [(False, "length"), (True, "forced_end")])
def test_only_a_larger_budget_does_the_cut_rows_again(serve, tmp_path, forced_end, cut):
    out = tmp_path / "out.jsonl"
    requests = [digits(2), digits(9) | {"regex": "[0-9]{9}|[0-9]{0,8}!"}, digits(3)]
    options = {"output": out, "forced_end": forced_end, "temperature": 1, "logit_bias": {3: -100}}
    with serve() as (server, client):
        first = list(client.bulk(requests, max_tokens=6, **options))
        assert outcomes(first) == ["stop", cut, "stop"]
        before = out.read_text()
        for budget in (6, 5):
            assert list(map(repr, client.bulk(requests, max_tokens=budget, **options))) == list(
                map(repr, first)
            )
        assert (out.read_text(), server.metrics()[FINISHED]) == (before, 3)
        second = list(client.bulk(requests, max_tokens=12, **options))
        assert (outcomes(second), server.metrics()[FINISHED]) == (["stop"] * 3, 4)
    assert second[1].text.startswith(first[1].text[:4])
    assert out.read_text().splitlines()[::2] == before.splitlines()[::2]
    assert read_lines(out)[1]["text"] == second[1].text


def test_only_a_larger_context_does_the_rows_again_that_did_not_fit(serve, tmp_path):
    out = tmp_path / "out.jsonl"
    requests = [digits(40), digits(2), digits(2, "a" * 40), digits(9) | {"max_tokens": 4}]
    with serve("--max-model-len", 32) as (server, client):
        for _ in range(2):
            results = client.bulk(requests, output=out)
            assert outcomes(results) == ["length", "stop", "error", "length"]
        assert server.metrics()[FINISHED] == 3
    with serve("--max-model-len", 64) as (server, client):
        assert outcomes(client.bulk(requests, output=out)) == ["stop", "stop", "stop", "length"]
        assert server.metrics()[FINISHED] == 2
    assert [line["finish_reason"] for line in read_lines(out)] == ["stop"] * 3 + ["length"]


VERSION_1_REQUESTS = [
    {"prompt": "Name a digit.", "regex": "[0-9]", "temperature": 0, "top_k": 0},
    {"prompt": "Name a day.", "schema": datetime.timedelta, "hide_schema": True},
    {"prompt": "Name a colour.", "regex": "[a-z]{40}", "max_tokens": 2, "no_forced_end": True},
]


def test_a_file_of_version_1_resumes_with_its_date(served, tmp_path):
    out = Path(shutil.copy(Path(__file__).with_name("python-results-v1.jsonl"), tmp_path))
    before = read_lines(out)
    requests = [*VERSION_1_REQUESTS, "Name a river."]
    requests[1] = requests[1] | {"forced_end": True}
    requests[2] = requests[2] | {"max_tokens": 3}
    with Client(served.address) as client:
        results = list(client.bulk(requests, max_tokens=12, output=out))
    after = read_lines(out)
    assert [result.digest for result in results] == [line["digest"] for line in after]
    assert after[:2] == before[:2]
    assert [(line["receipt_version"], line["date"]) for line in after[2:]] == [
        (2, "2024-07-26")
    ] * 2
