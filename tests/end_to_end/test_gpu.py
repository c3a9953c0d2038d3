"""The compute service on a GPU: the emulated one, and a real one where the machine has it."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from end_to_end.api import PERSON, ComputeClient, endless, raw
from end_to_end.processes import Server, error_of, wait_until


@pytest.fixture(scope="module")
def gpu_error(lockstep, byte_model):
    result = lockstep(
        "generate",
        "--model",
        byte_model,
        "--device",
        "cuda",
        "--raw",
        "--prompt",
        "a",
        "--max-tokens",
        1,
    )
    return result if result.returncode != 0 else None


@pytest.fixture
def start(build, byte_model, grammar_server):
    def run(program, *flags, **variables):
        flags = ["--model", byte_model, "--grammar-service", grammar_server.address, *flags]
        return Server(build / program, *flags, "--max-model-len", 512, **variables)

    return run


def digests_of_32_clients(server):
    def ask(index):
        request = raw(
            "Who? " * (1 + index % 3),
            constraint={"json_schema": json.dumps(PERSON)},
            temperature=index % 2,
            seed=index,
            max_tokens=24 + index % 9,
        )
        summary = ComputeClient(server.channel).generate(request).summary
        return summary.fingerprint, summary.digest

    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(ask, range(32)))


@pytest.mark.parametrize("program", ["test-bin/emulated-compute", "bin/lockstep-compute"])
def test_32_constrained_clients_get_the_digests_of_the_cpu(start, program, gpu_error):
    if program.startswith("bin") and gpu_error:
        pytest.skip("needs a GPU")
    with start(program, "--device", "cpu") as cpu, start(program) as gpu:
        gpu.wait_for_log(r"running on cuda \(")
        assert ComputeClient(gpu.channel).info().plan.device == "cuda"
        expected = digests_of_32_clients(cpu)
        assert digests_of_32_clients(gpu) == expected
        assert len(set(expected)) > 16


def test_a_receipt_from_the_tensor_cores_verifies_on_the_cpu(start, lockstep, byte_model):
    with start("test-bin/emulated-compute", "--precision", "bf16-hopper") as server:
        client = ComputeClient(server.channel)
        assert client.info().plan.device == "cuda"
        request = raw("Who?", constraint={"json_schema": json.dumps(PERSON)}, max_tokens=40)
        request.receipt = True
        receipt = client.generate(request).summary.receipt
        assert 0 < server.metrics()["gpu_memory_used_bytes"] < 2 << 30
        assert server.metrics()["gpu_memory_total_bytes"] == 2 << 30
    assert "v1:bf16-hopper:kv-bf16:" in receipt
    result = lockstep("verify", "--model", byte_model, "--device", "cpu", "-", stdin=receipt)
    assert (result.returncode, ": verified: " in result.stdout) == (0, True), result.stderr


def test_without_a_gpu_cuda_is_an_error_and_auto_says_what_it_took(lockstep, byte_model, gpu_error):
    if not gpu_error:
        pytest.skip("needs a machine without a GPU")
    assert gpu_error.returncode == 2
    assert '--device "cuda" is not available here: ' in gpu_error.stderr
    result = lockstep("generate", "--model", byte_model, "--raw", "--prompt", "a", "--regex", "b")
    assert (result.returncode, ", on cpu (" in result.stderr) == (0, True)


def test_a_lost_gpu_fails_its_requests_and_turns_health_off(start, tmp_path):
    with start("test-bin/emulated-compute", EMULATOR_LOSS_FILE=str(tmp_path / "lost")) as server:
        client = ComputeClient(server.channel)
        stream = client.stream(endless())
        next(stream)
        assert server.is_serving()
        (tmp_path / "lost").touch()
        for call in [lambda: list(stream), lambda: client.generate(raw("a"))]:
            error = error_of(call)
            assert (error.code(), "the GPU has failed" in error.details()) == (
                grpc.StatusCode.UNAVAILABLE,
                True,
            )
        wait_until(lambda: not server.is_serving())
        assert not server.is_serving("lockstep.compute.v1.ComputeService")
