"""The definition of a tensor core's step, against results that were recorded on seven GPUs."""

import gzip
import json
import subprocess


def line_of(record):
    operands = record["a"] + record["b"]
    bits = [int(operands[at : at + 4], 16) << 16 for at in range(0, len(operands), 4)]
    return " ".join(map(str, [len(bits) // 2, *bits, int(record["c"], 16)]))


def test_the_step_reproduces_every_record(build, shared_data):
    with gzip.open(shared_data / "tensor-core-sums.jsonl.gz") as file:
        records = [json.loads(line) for line in file]
    assert len(records) == 14_000
    lines = "\n".join(map(line_of, records))
    sums = subprocess.check_output([build / "test-bin/tensor-core-step"], input=lines, text=True)
    assert sums.split() == [record["d"] for record in records]
