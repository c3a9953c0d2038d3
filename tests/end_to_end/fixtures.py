"""Fixtures that start the programs."""

import subprocess

import pytest
from end_to_end.api import TIMEOUT_SECONDS, ComputeClient
from end_to_end.processes import Server, environment
from support.scripted_models import write_scripted_model
from support.tiny_models import write_byte_tokenizer, write_tiny_model

from benchmarks.llama_cpp import LlamaCpp


@pytest.fixture(scope="session")
def llama_cpp(tmp_path_factory):
    return LlamaCpp(tmp_path_factory.mktemp("llama-cpp"))


@pytest.fixture(scope="session")
def start_grammar(build):
    return lambda *flags, **options: Server(build / "bin/lockstep-grammar", *flags, **options)


@pytest.fixture(scope="session")
def start_compute(build, smol):
    def start(grammar_address, *flags, model=smol):
        program = [build / "bin/lockstep-compute", "--model", model, "--threads", 1]
        return Server(*program, "--grammar-service", grammar_address, *flags)

    return start


@pytest.fixture(scope="session")
def byte_model(smol, tmp_path_factory):
    """A tiny gpt-oss with a token for each byte: quick even under an emulator or a sanitizer."""
    folder = tmp_path_factory.mktemp("bytes")
    write_tiny_model("gpt-oss over bytes", folder, smol)
    write_byte_tokenizer(folder)
    return folder


@pytest.fixture(scope="session")
def start_tiny(build, byte_model):
    def start(grammar_target, *flags, **options):
        program = [build / "bin/lockstep-compute", "--model", byte_model, "--threads", 1]
        return Server(*program, "--grammar-service", grammar_target, *flags, **options)

    return start


@pytest.fixture(scope="session")
def grammar_server(start_grammar):
    with start_grammar() as server:
        yield server


@pytest.fixture(scope="session")
def compute_server(start_compute, grammar_server):
    limits = ["--max-model-len", 512, "--max-batch", 4, "--max-queue", 4]
    with start_compute(grammar_server.address, *limits) as server:
        yield server


@pytest.fixture(scope="session")
def served(build, smol):
    """`lockstep serve`, with gRPC and HTTP."""
    flags = ["--model", smol, "--served-model-name", "org/smol", "--http", 0]
    with Server(build / "bin/lockstep", "serve", *flags, "--max-model-len", 2048) as server:
        yield server


@pytest.fixture(scope="session")
def thinker(build, smol, tmp_path_factory):
    """A server whose model thinks "Hm", says "Let me see" and then calls a tool if it can."""
    folder = write_scripted_model(
        tmp_path_factory.mktemp("thinker"),
        smol,
        "qwen3",
        ["<|im_end|>"],
        ["<think>", "</think>", "<tool_call>", "</tool_call>"],
        ["\n<think>Hm</think>Let me see<tool_call>"],
        noise=0.01,
    )
    flags = ["--model", folder, "--served-model-name", "m", "--http", 0, "--max-model-len", 2048]
    with Server(build / "bin/lockstep", "serve", *flags, "--threads", 1) as server:
        yield server


@pytest.fixture(scope="session")
def client(compute_server):
    return ComputeClient(compute_server.channel)


@pytest.fixture(scope="session")
def lockstep(build):
    """Runs a command to its end. Keywords other than `stdin` are environment variables."""

    def run(*arguments, stdin="", program="lockstep", **variables):
        return subprocess.run(
            [build / "bin" / program, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            env=environment(**variables),
            timeout=TIMEOUT_SECONDS,
        )

    return run
