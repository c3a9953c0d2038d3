"""Health, reflection, metrics, drains, and services that fail."""

import json
import os
import signal
import socket
import subprocess

import grpc
import pytest
from end_to_end.api import TIMEOUT_SECONDS, ComputeClient, compute, endless, raw
from end_to_end.processes import Server, address_of, error_of, is_idle, refusing_socket, wait_until
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

Code = grpc.StatusCode
GRAMMAR = "lockstep.grammar.v1.GrammarService"
COMPUTE = "lockstep.compute.v1.ComputeService"
FREE = raw("Hello", max_tokens=2)
CONSTRAINED = raw("Hello", constraint={"choice": {"texts": ["yes"]}})


def test_both_services_answer_health_and_reflection(grammar_server, compute_server):
    for server, name in [(grammar_server, GRAMMAR), (compute_server, COMPUTE)]:
        assert server.is_serving()
        assert server.is_serving(name)
        reflection = ProtoReflectionDescriptorDatabase(server.channel)
        assert name in reflection.get_services()
        for listed in reflection.get_services():
            described = reflection.FindFileContainingSymbol(listed)
            assert f"{described.package}.{described.service[0].name}" == listed


@pytest.mark.parametrize("flag", ["--listen", "--metrics"])
def test_a_port_in_use_is_an_error(lockstep, grammar_server, flag):
    taken = grammar_server.address
    result = lockstep("--listen", "0", flag, taken, program="lockstep-grammar")
    assert result.returncode == 1
    assert f"{flag}: cannot listen on {taken}" in result.stderr


def test_a_bare_port_means_loopback(start_grammar):
    with start_grammar(listen=":0") as server:
        assert server.address.startswith("127.0.0.1:")


def test_a_loading_service_is_not_serving(build, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        hub = {"HF_ENDPOINT": f"http://{address_of(silent_hub)}", "HF_HUB_CACHE": str(tmp_path)}
        hub |= {"HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        command = [build / "bin/lockstep", "serve", "--model", "some/model"]
        with Server(*command, wait_for="loading", **hub) as server:
            assert not server.is_serving()
            assert not server.is_serving(COMPUTE)
            error = error_of(lambda: ComputeClient(server.channel).generate(FREE))
            assert (error.code(), "loading" in error.details()) == (Code.UNAVAILABLE, True)
            server.kill()


def test_serve_exports_both_services_metrics_from_zero(build, smol, client):
    with Server(build / "bin/lockstep", "serve", "--model", smol, "--prefill-chunk", 1) as server:
        assert server.is_serving(GRAMMAR)
        before = server.metrics()
        assert set(before.values()) == {0}

        served = ComputeClient(server.channel)
        replies = [served.generate(request) for request in [FREE, CONSTRAINED, CONSTRAINED]]
        error_of(lambda: served.generate(raw("")))
        wait_until(lambda: server.metrics()["grammar_open_sessions"] == 0)
        after = server.metrics()
        assert after.keys() == before.keys()
        token_count = sum(len(reply.output.token_ids) for reply in replies)
        expected = {
            "prompt_tokens_total": sum(r.summary.usage.prompt_token_count for r in replies),
            "generation_tokens_total": token_count,
            'request_success_total{finished_reason="stop"}': 2,
            'request_success_total{finished_reason="length"}': 1,
            'request_failure_total{code="INVALID_ARGUMENT"}': 1,
            "time_to_first_token_seconds_count": 3,
            "inter_token_latency_seconds_count": token_count - 3,
            "e2e_request_latency_seconds_count": 3,
            "request_queue_time_seconds_count": 3,
            "grammar_compile_seconds_count": 1,
            "grammar_cache_hits_total": 1,
            "grammar_vocabularies": 1,
        }
        assert {name: after[name] for name in expected} == expected
        assert after["grammar_mask_seconds_count"] > 0
        assert after["engine_step_seconds_total"] > after["mask_wait_seconds_total"]

        # Other threads, chunks, limits and transport: the same fingerprint, the same bits.
        apart = client.generate(CONSTRAINED).summary
        together = replies[1].summary
        assert (apart.fingerprint, apart.digest) == (together.fingerprint, together.digest)


def test_a_cancel_or_a_deadline_frees_the_engine_and_the_session(start_grammar, start_compute):
    with start_grammar() as grammar, start_compute(grammar.address) as server:
        client = ComputeClient(server.channel)
        stream = client.stream(endless())
        next(stream)
        stream.cancel()
        late = error_of(lambda: client.generate(endless(), timeout=0.3))
        assert late.code() == Code.DEADLINE_EXCEEDED
        wait_until(lambda: is_idle(server.metrics()))
        wait_until(lambda: grammar.metrics()["grammar_open_sessions"] == 0)
        metrics = server.metrics()
        # On a busy machine the deadline may pass before its request arrives.
        assert metrics['request_failure_total{code="CANCELLED"}'] in [1, 2]
        assert metrics["e2e_request_latency_seconds_count"] == 0


def test_a_full_queue_refuses_and_a_drain_ends_at_its_deadline(grammar_server, start_compute):
    limits = ["--max-batch", 1, "--max-queue", 1, "--drain-seconds", 0.1]
    with start_compute(grammar_server.address, *limits) as server:
        client = ComputeClient(server.channel)
        running = client.stream(endless())
        next(running)
        waiting = client.stream(endless())
        wait_until(lambda: server.metrics()["num_requests_waiting"] == 1)
        assert error_of(lambda: client.generate(FREE)).code() == Code.RESOURCE_EXHAUSTED
        server.process.terminate()
        for stream in [running, waiting]:
            assert error_of(lambda s=stream: list(s)).code() in [Code.UNAVAILABLE, Code.CANCELLED]
        assert server.process.wait(TIMEOUT_SECONDS) == 0


def test_a_drain_finishes_what_is_running(start_grammar, start_compute):
    with (
        start_grammar() as grammar,
        start_compute(grammar.address, "--grammar-timeout", 99) as server,
    ):
        client = ComputeClient(server.channel)
        stream = client.stream(endless(max_tokens=40))
        next(stream)
        grammar.process.send_signal(signal.SIGSTOP)  # Holds the request while we look.
        server.process.terminate()
        wait_until(lambda: error_of(lambda: client.generate(raw(""))).code() == Code.UNAVAILABLE)
        assert not server.is_serving()
        grammar.process.send_signal(signal.SIGCONT)
        assert list(stream)[-1].summary.finish_reason == compute.FINISH_REASON_LENGTH
        assert server.process.wait(TIMEOUT_SECONDS) == 0


def assert_only_constraints_fail(client, stream, text):
    for call in [lambda: list(stream), lambda: client.generate(CONSTRAINED)]:
        error = error_of(call)
        assert error.code() == Code.UNAVAILABLE
        assert text in error.details()
    assert len(client.generate(FREE).output.token_ids) == 2


def wait_until_constraints_work(client):
    def attempt():
        try:
            return client.generate(CONSTRAINED)
        except grpc.RpcError:
            return None

    assert wait_until(attempt).output.text == "yes"


def test_a_missing_frozen_or_dead_grammar_service_is_an_error(start_grammar, start_compute):
    held = refusing_socket()
    address = address_of(held)
    with held, start_compute(address, "--grammar-timeout", 2) as server:
        client = ComputeClient(server.channel)
        assert_only_constraints_fail(client, client.stream(endless()), address)
        held.close()

        with start_grammar(listen=address) as grammar:
            wait_until_constraints_work(client)
            stream = client.stream(endless())
            next(stream)
            grammar.process.send_signal(signal.SIGSTOP)
            assert_only_constraints_fail(client, stream, "--grammar-timeout")
            grammar.process.send_signal(signal.SIGCONT)
            wait_until_constraints_work(client)
            wait_until(lambda: grammar.metrics()["grammar_open_sessions"] == 0)

            stream = client.stream(endless())
            next(stream)
            grammar.kill()
            assert_only_constraints_fail(client, stream, address)

        with start_grammar(listen=address):
            wait_until_constraints_work(client)
        wait_until(lambda: is_idle(server.metrics()))


def test_liveness_fails_only_while_work_waits_for_a_step(grammar_server, start_compute):
    flags = ["--isa", "scalar", "--stall-seconds", 0.2, "--prefill-chunk", 4000]
    with start_compute(grammar_server.address, *flags) as server:
        assert server.is_serving("liveness")
        stream = ComputeClient(server.channel).stream(raw(" a" * 4000))  # One step of many minutes.
        wait_until(lambda: not server.is_serving("liveness"))
        server.wait_for_log("liveness fails.*--stall-seconds")
        assert not server.is_serving()
        stream.cancel()
        server.kill()


@pytest.mark.parametrize("flags", [[], ["--log-json"]])
def test_a_request_logs_one_line_without_its_text(grammar_server, start_tiny, flags):
    with start_tiny(grammar_server.address, *flags) as server:
        client = ComputeClient(server.channel)
        error_of(lambda: client.generate(raw("private", constraint={"regex": "private("})))
        summary = client.generate(raw("private", constraint={"regex": "private"})).summary
        server.wait_for_log(summary.request_id)
        assert "private" not in server.log()
        lines = server.log().splitlines()
    if flags:
        records = [each for each in map(json.loads, lines) if each["message"] == "request"]
    else:
        words = [
            line.split("info: request ")[1].split() for line in lines if "info: request " in line
        ]
        records = [dict(word.split("=") for word in each) for each in words]
    failed, done = records
    assert failed["status"] == "INVALID_ARGUMENT"
    assert (done["id"], done["digest"]) == (summary.request_id, summary.digest)
    assert (done["finish_reason"], int(done["generated_tokens"])) == ("stop", 8)
    assert done["grammar_hash"] != failed["grammar_hash"]
    assert float(done["seconds"]) >= float(done["decode_seconds"])


def test_a_containers_first_process_ends_on_a_signal_while_it_loads(build, tmp_path):
    alone = ["unshare", "--map-root-user", "--pid", "--kill-child"]
    if subprocess.run([*alone, "true"]).returncode != 0:
        pytest.skip("needs process namespaces")
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        hub = {"HF_ENDPOINT": f"http://{address_of(silent_hub)}", "HF_HUB_CACHE": str(tmp_path)}
        command = [*alone, build / "bin/lockstep", "serve", "--model", "some/model"]
        with Server(
            *command, wait_for="loading", HF_HUB_OFFLINE="0", no_proxy="*", **hub
        ) as server:
            child = subprocess.check_output(["pgrep", "--parent", str(server.process.pid)])
            os.kill(int(child), signal.SIGTERM)
            assert server.process.wait(TIMEOUT_SECONDS) == 128 + signal.SIGTERM
