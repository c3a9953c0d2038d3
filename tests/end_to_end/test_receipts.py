"""Receipts from the command line and over gRPC, and `lockstep verify`."""

import json
import shutil
from pathlib import Path

import pytest
from end_to_end.api import PERSON, ComputeClient, chat, compute, raw
from end_to_end.processes import Server
from support.local_hub import NAME, LocalHub
from support.tiny_models import read_tensors, write_tensors, write_tiny_model

TURNS = [
    {"role": "user", "content": "Hi", "name": "é"},
    {"role": "assistant", "content": "Hello"},
    {"role": "user", "content": "Ada, 36"},
]
REQUESTS = [
    {"id": "plain", "prompt": "Name a river.", "max_tokens": 12},
    {"id": "drawn", "prompt": "Once", "raw": True, "temperature": 0.9, "max_tokens": 9},
    {"id": "json", "messages": TURNS, "grammar": PERSON, "max_whitespace_bytes": 0, "logprobs": 2},
    {
        "id": "forced",
        "prompt": "Hi",
        "kind": "regex",
        "grammar": "[a-z ]{200,}!|ok",
        "max_tokens": 6,
        "forced_end": True,
    },
    {"id": "stopped", "prompt": "1, 2, 3,", "raw": True, "stop": "6", "top_p": 0.3},
]


def as_lines(receipts):
    return "".join(json.dumps(receipt) + "\n" for receipt in receipts)


@pytest.fixture(scope="module")
def receipts(lockstep, compute_server):
    flags = ["--server", compute_server.address, "--batch", "-"]
    result = lockstep("generate", *flags, stdin=as_lines(REQUESTS))
    assert result.returncode == 0, result.stdout
    return {line["id"]: line for line in map(json.loads, result.stdout.splitlines())}


@pytest.fixture
def verify(lockstep, smol):
    return lambda text, *flags, model=smol: lockstep(
        "verify", "--model", model, *flags, "-", stdin=text
    )


def test_receipts_verify_under_other_settings_and_a_forced_ending_too(receipts, verify):
    assert receipts["forced"]["finish_reason"] == "forced_end"
    assert receipts["stopped"]["finish_reason"] == "stop"
    flags = ["--threads", 2, "--prefill-chunk", 7, "--no-certified-head", "--attention", "plain"]
    result = verify(as_lines(receipts.values()), *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    assert [line.split(": ")[1] for line in result.stdout.splitlines()] == ["verified"] * 5


def test_a_receipt_of_version_1_verifies_for_good(verify):
    result = verify((Path(__file__).parent / "receipts/smollm2-v1.jsonl").read_text())
    assert (result.returncode, result.stdout.count(": verified: ")) == (0, 5), result.stdout


def test_the_receipts_among_the_outside_test_sets_verify(verify, shared_data):
    result = verify((shared_data / "receipts-v1.jsonl").read_text())
    assert (result.returncode, result.stdout.count(": verified: ")) == (0, 12), result.stdout


def test_an_older_releases_ending_is_checked_for_validity_and_digest(
    lockstep, compute_server, verify
):
    # Each grammar has another shortest ending, and the model sees no difference before it.
    lines = [
        {"prompt": "Hi", "kind": "regex", "grammar": f"[a-z ]+[.]({endings})!?", "max_tokens": 9}
        for endings in ["12|345", "345"]
    ]
    flags = ["--server", compute_server.address, "--batch", "-", "--forced-end", "--min-tokens", 9]
    bias = {"logit_bias": {"30": -100}}  # The full stop.
    output = lockstep("generate", *flags, stdin=as_lines(line | bias for line in lines)).stdout
    wide, narrow = map(json.loads, output.splitlines())
    request = {k: v for k, v in narrow["request"].items() if k != "forced_end"}
    older = narrow | {"receipt_version": 1, "request": request | {"grammar": lines[0]["grammar"]}}
    forged = [
        older | {"request": request | {"grammar": "[a-z ]+[.]12"}},
        older | {"digest": wide["digest"]},
        narrow | {"request": wide["request"], "constraint": wide["constraint"]},
    ]
    first, *others = ("\n" + verify(as_lines([older, *forged])).stdout).split("\nline ")[1:]
    assert ": verified: " in first
    assert f"the last {narrow['forced_token_count']} tokens are an older release's" in first
    assert ["WRONG ANSWER" in report for report in others] == [True] * 3


def test_a_short_reply_verifies_under_a_smaller_context(receipts, verify):
    stopped = receipts["stopped"]
    count = stopped["prompt_token_count"] + len(stopped["token_ids"])
    assert stopped["max_tokens"] > count
    assert verify(json.dumps(stopped), "--max-model-len", count).returncode == 0
    assert "NOT VERIFIED" in verify(json.dumps(receipts["plain"]), "--max-model-len", 40).stdout


def test_a_name_that_was_not_checked_is_pointed_out(receipts, verify, smol):
    true = receipts["plain"] | {"model": str(smol)}
    result = verify(as_lines([true, true | {"model": "big"}, true | {"revision": "beef"}]))
    same, renamed, revised = result.stdout.splitlines()
    assert (result.returncode, "calls" in same) == (0, False)
    assert f'by "{smol}", which the receipt calls "big"' in renamed
    assert 'revision "beef"' in revised


def test_each_change_is_found_and_named(receipts, verify):
    true, forced = receipts["plain"], receipts["forced"]
    ids = true["token_ids"]
    changes = [
        (
            true | {"token_ids": [*ids[:3], 77, *ids[4:]]},
            "[3] is the first that the model would not have chosen: "
            f"the receipt has 77, the model chooses {ids[3]}",
        ),
        (true | {"token_ids": [*ids[:2], 10**9]}, "token_ids[2]"),
        (true | {"token_ids": ids[:-1]}, "the receipt has ended"),
        (true | {"token_ids": [*ids, 5]}, "the model has ended"),
        (true | {"token_ids": []}, "token_ids[0]"),
        (true | {"text": true["text"][:4] + "\n#" + true["text"][4:]}, "they part at byte 4"),
        (true | {"digest": true["digest"][:-1] + "x"}, "  digest: the receipt has"),
        (true | {"max_tokens": 13}, "  max_tokens: the receipt has 13"),
        (true | {"request": true["request"] | {"prompt": "Name a river!"}}, "WRONG ANSWER"),
        (forced | {"finish_reason": "stop"}, 'the model gives "forced_end"'),
        (receipts["drawn"] | {"seed": 1}, "token_ids["),
        (receipts["json"] | {"logprobs": [0]}, "  logprobs: "),
        (true | {"prompt_token_ids": true["prompt_token_ids"][1:]}, "  prompt_token_ids: "),
        (forced | {"constraint": forced["constraint"] | {"grammar": "ok"}}, "  constraint: "),
    ]
    result = verify(as_lines([true] + [receipt for receipt, _ in changes]))
    assert (result.returncode, "14 of 15 receipts did not verify" in result.stderr) == (1, True)
    first, *reports = ("\n" + result.stdout).split("\nline ")[1:]
    assert ": verified: " in first
    for report, (_, expected) in zip(reports, changes, strict=True):
        assert "WRONG ANSWER" in report
        assert expected in report


def test_a_receipt_over_grpc_is_the_command_lines(client, receipts, verify):
    generation = chat("Name a river.", max_tokens=12, receipt=True)
    whole = json.loads(client.generate(generation).summary.receipt)
    streamed = json.loads(list(client.stream(generation))[-1].summary.receipt)

    def lasting(receipt):
        return {k: v for k, v in receipt.items() if "seconds" not in k and "cached" not in k}

    assert lasting(whole) == lasting(streamed)
    assert lasting(whole) | {"id": "plain"} == lasting(receipts["plain"])
    assert verify("\ufeff" + json.dumps(whole, indent=2).replace("\n", "\r\n")).returncode == 0
    assert client.generate(raw("a", max_tokens=1)).summary.receipt == ""


def test_every_field_of_a_generation_reaches_its_receipt(client, verify):
    """A field that is added to the proto must be added to receipts, or be named here."""
    fields = {"max_tokens": 4, "temperature": 0.7, "top_k": 9, "top_p": 0.9, "min_p": 0.01}
    fields |= {"seed": 2**63, "stop": ["z"], "logprobs": 0, "max_reasoning_tokens": 1}
    fields |= {"hide_schema": True, "forced_end": True, "ignore_eos": True}
    fields |= {"min_tokens": 1, "stop_token_ids": [9], "logit_bias": {7: 0.1}, "sample_index": 3}
    fields |= {"presence_penalty": 0.1, "frequency_penalty": -1, "repetition_penalty": 1.2}
    fields |= {"prompt_logprobs": 1, "choice_probabilities": True}
    # A receipt is for one sample, and the last two change no output.
    elsewhere = {"prompt", "constraint", "receipt", "n", "expected_token_ids", "cache_salt"}
    elsewhere.add("no_forced_end")  # It cannot stand beside `forced_end`.
    assert set(compute.Generation.DESCRIPTOR.fields_by_name) == set(fields) | elsewhere
    choice = {"choice": {"texts": ["Hello", "Bye"]}}
    line = client.generate(chat("Hi", receipt=True, constraint=choice, **fields)).summary.receipt
    fields |= {"kind": "choice", "grammar": ["Hello", "Bye"], "logit_bias": {"7": 0.1}}
    receipt = json.loads(line)
    assert receipt["request"] == {"prompt": "Hi"} | fields
    assert verify(line).returncode == 0
    for name in ["prompt_logprobs", "choice_probabilities"]:
        changed = verify(json.dumps(receipt | {name: receipt[name][::-1]}))
        assert (changed.returncode, name in changed.stdout) == (1, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is no receipt"),
        ('{"id": 1, "error": "line 1: no"}', "there is no receipt"),
        ('{"prompt": "Hi"}', 'line 1: this is no receipt: it lacks "receipt_version"'),
        ('{"receipt_version": 3}', "version 3, but this Lockstep reads only 1 to 2"),
        ('\n{"text": ', "line 2: "),
        ('{\n  "seed": 1,\n  "text": ?', "line 3, column"),
        ('{"text": "\\":", "text": "b"}', "repeats a key"),
        ('{"error": "a:"}\n{"request": {"a": 1, "a": 1}}', "line 2: an object repeats a key"),
    ],
)
def test_what_is_no_receipt_is_bad_input(verify, text, message):
    result = verify(text)
    assert (result.returncode, result.stdout, message in result.stderr) == (2, "", True)


@pytest.fixture(scope="module")
def tiny(smol, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    write_tiny_model("llama 3", folder, smol)
    return folder


def test_a_wrong_model_is_reported_apart_with_the_revision_to_fetch(
    lockstep, tiny, verify, tmp_path
):
    hub = LocalHub({file.name: file.read_bytes() for file in tiny.iterdir()})
    try:
        flags = ["--prompt", "Hi", "--raw", "--json", "--max-tokens", 3, "--kv-type", "int8"]
        variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        line = lockstep("generate", "--model", NAME, *flags, **variables).stdout
    finally:
        hub.stop()
    assert (json.loads(line)["model"], json.loads(line)["revision"]) == (NAME, hub.commit)
    assert verify(line, model=tiny).returncode == 0
    for wrong in (verify(line), verify(line, "--kv-type", "fp32", model=tiny)):
        assert wrong.returncode == 1
        assert "WRONG MODEL" in wrong.stdout
        assert "WRONG ANSWER" not in wrong.stdout
        assert hub.commit in wrong.stdout


def test_a_model_that_overflows_fp16_answers_and_counts_it(build, tiny, verify, tmp_path):
    model = shutil.copytree(tiny, tmp_path / "loud")
    tensors = read_tensors(model)
    for name in ("up", "down"):
        tensors[f"model.layers.0.mlp.{name}_proj.weight"] *= 4096
    write_tensors(model, tensors)
    with Server(build / "bin/lockstep", "serve", "--model", model, "--precision", "fp16") as server:
        summary = (
            ComputeClient(server.channel).generate(raw("Hi", max_tokens=5, receipt=True)).summary
        )
        assert summary.fallbacks.overflow_count == summary.usage.generated_token_count == 5
        assert server.metrics()['precision_fallbacks_total{kind="overflow"}'] == 5
        assert server.metrics()['precision_fallbacks_total{kind="margin"}'] == 0
    assert json.loads(summary.receipt)["fallbacks"]["overflow"] == 5
    assert verify(summary.receipt, model=model).returncode == 0
