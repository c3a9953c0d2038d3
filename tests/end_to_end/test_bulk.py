"""Bulk work from the command line and from Python: each result once, in order, whatever happens."""

import asyncio
import contextlib
import json
import os
import pty
import random
import signal
import subprocess
import threading

import pytest
from end_to_end.api import TIMEOUT_SECONDS
from end_to_end.processes import Server, address_of, environment, refusing_socket, wait_until
from lockstep_client import AsyncClient, Client, InvalidRequestError, Reply, UnavailableError

COUNT = 2000
REFUSED = 'request_failure_total{code="RESOURCE_EXHAUSTED"}'
FINISHED = "e2e_request_latency_seconds_count"
SETTINGS = {"raw": True, "temperature": 1.0, "max_tokens": 12}


def number_of(reply):
    return int(reply.text.split(":")[0])


def line_of(index):
    return {
        "id": index,
        "prompt": f"Item {index}",
        "kind": "regex",
        "grammar": f"{index}:[a-z]{{4}}",
    } | SETTINGS


def request_of(index):
    return {"prompt": f"Item {index}", "regex": f"{index}:[a-z]{{4}}"} | SETTINGS


@pytest.fixture(scope="module")
def serve(build, byte_model):
    limits = ["--threads", 1, "--max-batch", 4, "--max-queue", 16, "--drain-seconds", 0]
    return lambda **options: Server(
        build / "bin/lockstep", "serve", "--model", byte_model, *limits, **options
    )


@pytest.fixture(scope="module")
def server(serve):
    with serve() as running:
        yield running


@contextlib.contextmanager
def restarting(serve):
    """A server's address. It is killed and started again once it has been both full and useful."""
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(serve())]

        def restart():
            wait_until(lambda: (m := servers[0].metrics())[FINISHED] > 200 and m[REFUSED] > 0)
            servers[0].kill()
            servers.append(stack.enter_context(serve(listen=servers[0].address)))

        thread = threading.Thread(target=restart)
        thread.start()
        try:
            yield servers[0].address
        finally:
            thread.join()
        assert 0 < servers[1].metrics()[FINISHED] < COUNT


def write_batch(path, lines):
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("way", ["command line", "threads", "asyncio"])
def test_a_full_queue_and_a_restart_lose_and_repeat_nothing(
    way, serve, lockstep, byte_model, tmp_path
):
    out = tmp_path / "out.jsonl"
    requests = map(request_of, range(COUNT))

    async def run_async(address):
        async with AsyncClient(address) as client:
            return [each async for each in client.bulk(requests, concurrency=48, output=out)]

    with restarting(serve) as address:
        if way == "command line":
            batch = write_batch(tmp_path / "in.jsonl", map(line_of, range(COUNT)))
            result = lockstep(
                "generate", "--server", address, "--batch", batch, "--concurrency", 48, "--out", out
            )
            assert (result.returncode, result.stdout) == (0, ""), result.stderr
            replies = list(map(Reply.from_receipt, out.read_text().splitlines()))
        elif way == "threads":
            with Client(address) as client:
                replies = list(client.bulk(requests, concurrency=48, output=out))
        else:
            replies = asyncio.run(run_async(address))
    assert (
        list(map(number_of, replies))
        == [line["id"] for line in read_lines(out)]
        == list(range(COUNT))
    )
    receipts = "\n".join(reply.receipt for reply in replies[::20])
    assert lockstep("verify", "--model", byte_model, "-", stdin=receipts).returncode == 0


def test_an_interrupted_batch_resumes_from_its_file(server, build, lockstep, tmp_path):
    lines = [line_of(index) for index in range(600)]
    lines[1], lines[2] = {"id": 1, "prompt": 5}, lines[2] | {"n": 3}
    out = tmp_path / "my results.jsonl"
    command = [
        "generate",
        "--server",
        server.address,
        "--out",
        out,
        "--batch",
        write_batch(tmp_path / "in", lines),
    ]
    with subprocess.Popen(
        [build / "bin/lockstep", *command], stderr=subprocess.PIPE, env=environment()
    ) as process:
        wait_until(lambda: out.exists() and out.read_text().count("\n") > 10)
        server.process.send_signal(signal.SIGSTOP)
        assert "another run" in lockstep(*command).stderr
        process.send_signal(signal.SIGINT)
        assert (process.wait(TIMEOUT_SECONDS), process.stderr.read()) == (130, b"\ninterrupted\n")
    server.process.send_signal(signal.SIGCONT)
    first = out.read_text().splitlines(keepends=True)[:10]
    # One line failed while the server was away, and the last was torn.
    away = {key: json.loads(first[6])[key] for key in ("id", "request_hash")} | {
        "error": "away",
        "can_retry": True,
    }
    out.write_text("".join([*first[:6], json.dumps(away) + "\n", *first[7:9], first[9][:30]]))

    result = lockstep(*command)
    assert (result.returncode, "1 of 600 lines failed" in result.stderr) == (1, True)
    done = out.read_text()
    assert done.splitlines(keepends=True)[:9:5] == first[:9:5]
    assert [line["id"] for line in read_lines(out)] == [0, 1, 2, 2, *range(2, 600)]
    assert [line["id"] for line in read_lines(out) if "error" in line] == [1]
    lockstep(*command)
    other = lockstep(*command, "--top-k", 3)
    assert (other.returncode, "line 1 is not a result of this batch" in other.stderr) == (2, True)
    assert out.read_text() == done
    write_batch(tmp_path / "in", [lines[0], line_of(1), *lines[2:]])
    assert lockstep(*command).returncode == 0
    assert out.read_text().splitlines()[2:] == done.splitlines()[2:]


@pytest.mark.parametrize(
    "text", ["notes", "notes\n", '{"id":1,"prompt":"a"}', '{"id":1,"prompt":"a"}\n']
)
def test_a_file_that_holds_something_else_is_left_alone(server, lockstep, tmp_path, text):
    out = tmp_path / "out"
    out.write_text(text)
    result = lockstep(
        "generate",
        "--server",
        server.address,
        "--batch",
        "-",
        "--out",
        out,
        stdin=json.dumps(line_of(1)),
    )
    with (
        Client(server.address) as client,
        pytest.raises(InvalidRequestError, match="line 1 is not"),
    ):
        list(client.bulk([request_of(1)], output=out))
    assert (result.returncode, out.read_text()) == (2, text)


def test_a_python_job_resumes_and_does_again_what_failed_for_want_of_a_server(server, tmp_path):
    out = tmp_path / "out.jsonl"
    requests = [request_of(index) for index in range(40)]
    requests[3], requests[4] = requests[3] | {"regex": "("}, {"prompt": "a", "colour": 1}
    with refusing_socket() as held, Client(address_of(held)) as client:
        results = list(client.bulk(requests, retry_seconds=0.2, output=out))
    assert [type(each) for each in results].count(UnavailableError) == 39
    with Client(server.address) as client:
        with contextlib.closing(client.bulk(requests, concurrency=2, output=out)) as job:
            first = [next(job) for _ in range(10)]
            with pytest.raises(InvalidRequestError, match="another job"):
                next(client.bulk(requests, output=out))
        with out.open("a") as file:
            file.write('{"id":10,"requ')
        results = list(client.bulk(requests, output=out))
        assert [each.digest for each in results[5:10]] == [each.digest for each in first[5:]]
        assert [type(each) for each in results[3:5]] == [InvalidRequestError] * 2
        assert list(map(number_of, results[5:])) == list(range(5, 40))
        requests[3] = request_of(3)
        assert number_of(list(client.bulk(requests, output=out))[3]) == 3
        done = out.read_text()
        with pytest.raises(InvalidRequestError, match="line 1 is not a result"):
            list(client.bulk(requests[::-1], output=out))
    assert ([line["id"] for line in read_lines(out)], out.read_text()) == (list(range(40)), done)


def test_a_terminal_shows_progress_and_a_pipe_does_not(build, byte_model, lockstep, tmp_path):
    command = [
        "generate",
        "--model",
        byte_model,
        "--batch",
        write_batch(tmp_path / "in", [line_of(0)]),
    ]
    assert lockstep(*command).stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run(
        [build / "bin/lockstep", *command],
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        env=environment(),
        check=True,
    )
    shown = b""
    while b"of 1 lines, 0 failed" not in shown:
        os.set_blocking(screen, False)
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"Loading the model" in shown


def test_a_pipe_gets_each_result_before_it_sends_the_next_line(build, server):
    command = [build / "bin/lockstep", "generate", "--server", server.address, "--batch", "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(["timeout", str(TIMEOUT_SECONDS), *command], **pipes) as process:
        for index, (before, after) in enumerate([("\ufeff", "\r"), ("\n \n", "\n"), ("", "\r\n")]):
            process.stdin.write((before + json.dumps(line_of(index)) + after).encode())
            assert json.loads(process.stdout.readline())["id"] == index
        process.stdin.write(b"{broken")
        process.stdin.close()
        assert json.loads(process.stdout.readline())["error"].startswith("line 5: ")
    assert process.returncode == 1


@pytest.mark.parametrize("is_piped", [False, True])
def test_lines_keep_their_numbers_wherever_a_read_ends(lockstep, server, tmp_path, is_piped):
    rng = random.Random(0)
    lines = [json.dumps({"id": 0}), *(rng.choice([" ", "\t ", "{}"]) for _ in range(5000))]
    # The first read ends between CR and LF, and one line is longer than a read.
    lines[0] = lines[0].ljust(65_535)
    lines[9] = "{}".rjust(200_000)
    text = (
        lines[0] + "\r\n" + "".join(line + rng.choice(["\n", "\r\n", "\r"]) for line in lines[1:])
    )
    (tmp_path / "in").write_text(text, newline="")
    source = {"stdin": text} if is_piped else {}
    batch = "-" if is_piped else tmp_path / "in"
    result = lockstep("generate", "--server", server.address, "--batch", batch, **source)
    places = [json.loads(line)["error"].split(":")[0] for line in result.stdout.splitlines()]
    assert places == [f"line {number}" for number, line in enumerate(lines, 1) if line.strip()]


def test_a_piped_batch_resumes(lockstep, server, tmp_path):
    output = tmp_path / "out"
    command = ["generate", "--server", server.address, "--batch", "-", "--out", output]
    lines = [json.dumps(line_of(index)) + "\n" for index in range(4)]
    assert lockstep(*command, stdin="".join(lines[:2])).returncode == 0
    first = output.read_text()
    assert lockstep(*command, stdin="".join(lines)).returncode == 0
    assert output.read_text().startswith(first)
    assert [json.loads(line)["id"] for line in output.read_text().splitlines()] == [0, 1, 2, 3]


@pytest.mark.parametrize("is_async", [False, True])
def test_an_input_that_raises_loses_no_result(server, tmp_path, is_async):
    output, replies = tmp_path / "out.jsonl", []

    def requests():
        yield from map(request_of, range(5))
        raise OSError("the disk is gone")

    def in_threads():
        with Client(server.address) as client:
            replies.extend(client.bulk(requests(), output=output))

    async def in_asyncio():
        async with AsyncClient(server.address) as client:
            async for reply in client.bulk(requests(), output=output):
                replies.append(reply)

    with pytest.raises(OSError, match="the disk is gone"):
        asyncio.run(in_asyncio()) if is_async else in_threads()
    assert list(map(number_of, replies)) == list(range(5))
    assert len(output.read_text().splitlines()) == 5
