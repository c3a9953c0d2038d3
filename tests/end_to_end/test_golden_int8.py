"""The int8 precision gives the same digests on quantized weights, however and wherever it runs."""

import pytest
from end_to_end.api import ComputeClient, raw
from end_to_end.processes import Server
from support.golden_int8 import GOLDEN, REQUEST, write_golden_model
from support.tiny_models import generate


@pytest.mark.parametrize("name", GOLDEN)
@pytest.mark.parametrize(
    "flags",
    ["", "--threads 1 --no-drafts --max-batch 1", "--threads 3 --prefill-chunk 7", "--isa scalar"],
)
def test_int8_has_golden_digests_whatever_runs_beside(build, tmp_path, name, flags):
    others = [{"prompt_token_ids": [index] * 20 * index, "max_tokens": 9} for index in (1, 2)]
    path = write_golden_model(name, tmp_path)
    reply = generate(build, path, [others[0], REQUEST, others[1]], *flags.split())[1]
    assert (reply["fingerprint"], reply["digest"]) == GOLDEN[name]


@pytest.mark.parametrize("name", GOLDEN)
def test_the_emulated_gpu_has_the_golden_digests(build, tmp_path, grammar_server, name):
    flags = ["--model", write_golden_model(name, tmp_path), "--device", "cuda"]
    flags += ["--grammar-service", grammar_server.address, "--prefill-chunk", 50]
    settings = {key: REQUEST[key] for key in ("max_tokens", "temperature", "seed")}
    request = raw(REQUEST["prompt"], constraint={"regex": REQUEST["grammar"]}, **settings)
    with Server(build / "test-bin/emulated-compute", *flags) as server:
        summary = ComputeClient(server.channel).generate(request).summary
    assert (summary.fingerprint, summary.digest) == GOLDEN[name]
