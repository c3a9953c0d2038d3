"""Under faults and overload, a request has the digest that it has alone, or a clear status."""

import contextlib
import json
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from end_to_end.api import PERSON, TIMEOUT_SECONDS, ComputeClient, compute, endless, raw
from end_to_end.processes import error_of, is_idle, wait_until
from end_to_end.silent_replica import SilentReplica
from support.local_dns import LocalDns

Code = grpc.StatusCode
CONSTRAINTS = [None, {"json_schema": json.dumps(PERSON)}, {"regex": "([a-z]{1,6}, )+end"}]


def short(index):
    return raw(
        "Some common words come first. " * (index % 4) + f"Case {index}:",
        constraint=CONSTRAINTS[index % 3],
        temperature=index % 2,
        seed=index,
        max_tokens=40 + 5 * index,
    )


def long(index):
    """Lasts far longer than it takes to cause a fault. Its place in the grammar matters."""
    return raw("Go:", constraint={"regex": "([a-z]{4}-[0-9]{3} ){400}"}, temperature=1, seed=index)


@pytest.fixture(scope="module")
def alone(grammar_server, start_tiny):
    """The digests by request, each run by itself."""
    with start_tiny(grammar_server.address, "--no-drafts", "--no-prefix-cache") as server:
        client = ComputeClient(server.channel)
        return {
            make: [client.generate(make(index)).summary.digest for index in range(count)]
            for make, count in [(short, 24), (long, 4)]
        }


def assert_all_is_given_back(server, *replicas):
    wait_until(lambda: is_idle(server.metrics()))
    for replica in replicas:
        wait_until(lambda r=replica: r.metrics()["grammar_open_sessions"] == 0)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_streams_go_on_when_their_replica_fails(start_grammar, start_tiny, alone, fault):
    with (
        start_grammar("--drain-seconds", 0) as first,
        start_grammar("--drain-seconds", 0) as second,
        start_tiny(f"ipv4:{first.address},{second.address}", "--grammar-timeout", 6) as server,
    ):
        streams = [ComputeClient(server.channel).stream(long(index)) for index in range(4)]
        token_counts = [len(next(stream).output.token_ids) for stream in streams]
        spared, hit = sorted([first, second], key=lambda r: r.metrics()["grammar_open_sessions"])
        hit.process.send_signal(fault)
        for stream, count, digest in zip(streams, token_counts, alone[long], strict=True):
            parts = list(stream)
            assert parts[-1].summary.digest == digest
            assert count + sum(len(part.output.token_ids) for part in parts) == 9 * 400 + 1
        assert server.metrics()["session_rebuilds_total"] >= 2
        assert_all_is_given_back(server, spared)
        if fault == signal.SIGSTOP:
            hit.process.send_signal(signal.SIGCONT)
            assert_all_is_given_back(server, hit)
        else:
            assert hit.process.wait(TIMEOUT_SECONDS) == (0 if fault == signal.SIGTERM else -fault)


def test_a_replica_that_answers_only_pings_costs_no_request(grammar_server, start_tiny, alone):
    with (
        SilentReplica(grammar_server.channel) as hung,
        start_tiny(
            f"ipv4:{grammar_server.address},{hung.address}", "--grammar-timeout", 8
        ) as server,
    ):
        client = ComputeClient(server.channel)
        while hung.stream_count == 0:
            with ThreadPoolExecutor(4) as pool:
                replies = pool.map(client.generate, map(short, [1, 2, 4, 5]))
            assert [reply.summary.digest for reply in replies] == [
                alone[short][i] for i in [1, 2, 4, 5]
            ]


def test_streams_leave_a_replica_that_falls_silent(start_grammar, start_tiny, alone):
    with (
        start_grammar() as grammar,
        SilentReplica(grammar.channel, result_count=50) as hung,
        start_tiny(f"ipv4:{grammar.address},{hung.address}", "--grammar-timeout", 10) as server,
    ):
        while hung.stream_count == 0:
            streams = [ComputeClient(server.channel).stream(long(index)) for index in range(4)]
            assert [list(stream)[-1].summary.digest for stream in streams] == alone[long]
        assert server.metrics()["session_rebuilds_total"] > 0


def test_with_no_replica_left_a_full_batch_holds_up_no_free_request(
    start_grammar, start_tiny, alone
):
    limits = ["--max-batch", 1, "--grammar-timeout", 2 * TIMEOUT_SECONDS]
    with start_grammar() as grammar, start_tiny(grammar.address, *limits) as server:
        client = ComputeClient(server.channel)
        streams = [client.stream(long(index)) for index in range(2)]
        wait_until(
            lambda: (
                server.metrics()["num_requests_waiting"]
                == server.metrics()["num_requests_running"]
                == 1
            )
        )
        grammar.kill()
        assert client.generate(short(0)).summary.digest == alone[short][0]
        with start_grammar(listen=grammar.address) as successor:
            assert [list(stream)[-1].summary.digest for stream in streams] == alone[long][:2]
            assert_all_is_given_back(server, successor)


def test_sessions_spread_over_the_replicas(start_grammar, start_tiny):
    with (
        start_grammar() as first,
        start_grammar() as second,
        start_tiny(f"ipv4:{first.address},{second.address}") as server,
    ):
        for index in range(8):
            ComputeClient(server.channel).generate(short(1 + 3 * index))
        assert all(each.metrics()["grammar_mask_seconds_count"] > 0 for each in (first, second))


def test_a_replica_that_drains_is_followed_by_its_successor_under_the_same_name(
    start_grammar, start_tiny, alone
):
    with LocalDns("127.0.0.1") as dns, start_grammar("--drain-seconds", TIMEOUT_SECONDS) as old:
        port = old.address.split(":")[1]
        target = f"dns://127.0.0.1:{dns.server_address[1]}/grammar.test.:{port}"
        with start_tiny(target) as server, start_grammar(listen=f"127.0.0.2:{port}") as new:
            client = ComputeClient(server.channel)
            held = client.stream(raw("a", constraint={"regex": "[a-z]{100000}"}))
            next(held)
            dns.answer = "127.0.0.2"
            old.process.terminate()
            wait_until(lambda: not old.is_serving())
            assert client.generate(short(1)).summary.digest == alone[short][1]
            assert (
                new.metrics()["grammar_cache_misses_total"]
                == old.metrics()["grammar_open_sessions"]
                == 1
            )
            held.cancel()
            assert old.process.wait(TIMEOUT_SECONDS) == 0


def test_both_services_restart_in_turn_under_load(start_grammar, start_tiny, alone):
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(6) as pool:
        grammar = stack.enter_context(start_grammar("--drain-seconds", 0))
        flags = [grammar.address, "--grammar-timeout", TIMEOUT_SECONDS]
        server = stack.enter_context(start_tiny(*flags))
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 200)]
        client = ComputeClient(stack.enter_context(grpc.insecure_channel(server.address, options)))
        outcomes = []
        is_over = False

        def keep_asking(seed):
            indices = random.Random(seed)
            while not is_over:
                index = indices.randrange(24)
                try:
                    outcomes.append(
                        client.generate(short(index)).summary.digest == alone[short][index]
                    )
                except grpc.RpcError as error:
                    outcomes.append(error.code())
                    time.sleep(0.05)

        def let_some_finish():
            count = outcomes.count(True)
            wait_until(lambda: outcomes.count(True) > count + 20)

        clients = [pool.submit(keep_asking, seed) for seed in range(6)]
        try:
            let_some_finish()
            grammar.stop()
            grammar = stack.enter_context(start_grammar(listen=grammar.address))
            let_some_finish()
            assert set(outcomes) == {True}
            server.stop()
            server = stack.enter_context(start_tiny(*flags, listen=server.address))
            let_some_finish()
        finally:
            is_over = True
        for each in clients:
            each.result()
        # gRPC itself cancels a call that arrives while its server shuts down.
        assert set(outcomes) - {Code.CANCELLED} == {True, Code.UNAVAILABLE}
        assert_all_is_given_back(server, grammar)


def test_a_tiny_cache_and_random_cancels_change_no_digest(start_grammar, start_tiny, alone):
    with start_grammar() as grammar, start_tiny(grammar.address, "--kv-tokens", 320) as server:
        client = ComputeClient(server.channel)

        def ask(seed):
            seeded = random.Random(seed)
            index = seeded.randrange(24)
            stream = client.stream(short(index))
            if seed % 3 > 0:
                return list(stream)[-1].summary.digest == alone[short][index]
            time.sleep(seeded.random() / 20)
            return stream.cancel() or list(stream)[-1].summary.digest == alone[short][index]

        with ThreadPoolExecutor(16) as pool:
            assert [seed for seed, ok in enumerate(pool.map(ask, range(150))) if not ok] == []
        assert_all_is_given_back(server, grammar)
        metrics = server.metrics()
        assert metrics["num_preemptions_total"] > 0
        assert metrics['request_failure_total{code="CANCELLED"}'] > 0


def test_an_expensive_grammar_holds_up_no_other(start_grammar, start_tiny, alone):
    limits = ["--max-compile-steps", 10**18, "--max-lexer-bytes", 2**31]
    limits += ["--max-schema-alternatives", 10**9]
    schema = {"oneOf": [{"required": [f"a{i}", f"b{i}"]} for i in range(2000)]}
    with (
        start_grammar(*limits) as grammar,
        start_tiny(grammar.address, "--grammar-timeout", TIMEOUT_SECONDS) as server,
    ):
        client = ComputeClient(server.channel)
        costly = client.stream(raw("a", constraint={"json_schema": json.dumps(schema)}))
        wait_until(lambda: grammar.metrics()["grammar_cache_misses_total"] == 1)
        with ThreadPoolExecutor(4) as pool:
            replies = pool.map(client.generate, map(short, range(24)))
            assert [reply.summary.digest for reply in replies] == alone[short]
        assert costly.cancel()
        wait_until(lambda: grammar.metrics()["grammar_compiles_cancelled_total"] == 1)
        assert_all_is_given_back(server, grammar)


def test_overload_is_refused_before_any_work_and_a_cancel_makes_room(start_grammar, start_tiny):
    limits = ["--max-batch", 1, "--max-queue", 2, "--grammar-timeout", TIMEOUT_SECONDS]
    with start_grammar() as grammar, start_tiny(grammar.address, *limits) as server:
        client = ComputeClient(server.channel)
        held = client.stream(raw("a", constraint={"regex": "[a-z]{100000}"}, n=3))
        next(held)
        error = error_of(lambda: client.generate(short(1)))
        assert (error.code(), "--max-queue" in error.details()) == (Code.RESOURCE_EXHAUSTED, True)
        assert grammar.metrics()["grammar_cache_misses_total"] == 1
        held.cancel()
        assert_all_is_given_back(server, grammar)
        assert client.generate(short(1)).output.text


def narrow_channel(server):
    """With a small window, which a reply overfills many times."""
    options = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    options += [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(server.address, options)


def test_a_reply_that_stays_unread_is_given_up(grammar_server, start_tiny):
    flags = ["--unread-timeout", 0.1, "--drain-seconds", 2 * TIMEOUT_SECONDS]
    with start_tiny(grammar_server.address, *flags) as server, narrow_channel(server) as channel:
        stalled = ComputeClient(channel).stream(endless(max_tokens=1500, logprobs=20))
        next(stalled)
        server.stop()  # A drain waits for every call that is held.
        assert error_of(lambda: list(stalled)).code() in [Code.CANCELLED, Code.UNAVAILABLE]


def test_a_cancel_stops_the_scoring_of_choices(grammar_server, start_tiny):
    with start_tiny(grammar_server.address, "--no-prefix-cache", "--prefill-chunk", 1) as server:
        choice = {"texts": ["a"] + [letter * 4000 for letter in "bcde"]}
        request = raw("a", constraint={"choice": choice}, choice_probabilities=True, max_tokens=2)
        stream = ComputeClient(server.channel).stream(request)
        wait_until(lambda: server.metrics()["num_requests_running"] == 4)
        stream.cancel()
        assert_all_is_given_back(server)
        assert server.metrics()["engine_steps_total"] < 3 * 4000


def test_a_reader_that_stalls_holds_up_only_itself(grammar_server, start_tiny, alone):
    with start_tiny(grammar_server.address, "--max-batch", 1) as server:
        with narrow_channel(server) as channel:
            stalled = ComputeClient(channel).stream(endless(max_tokens=3000, logprobs=20))
            parts = [next(stalled)]
            assert (
                ComputeClient(server.channel).generate(short(0)).summary.digest == alone[short][0]
            )
            assert is_idle(server.metrics())
            parts += stalled
        assert parts[-1].summary.finish_reason == compute.FINISH_REASON_LENGTH
        counts = [len(part.output.logprobs) for part in parts]
        assert (sum(counts), max(counts) > 1000) == (3000, True)
