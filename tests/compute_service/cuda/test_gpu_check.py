"""A rehearsal of the whole GPU check, as the program runs it, under the emulator."""

import json
import subprocess


def test_every_job_passes_at_small_sizes_and_the_tuner_leaves_its_winners(build, tmp_path):
    folder = tmp_path / "my results"
    command = [build / "test-bin/emulated-gpu-check", "--small", "--out", folder]
    command += ["--compute-program", build / "test-bin/emulated-compute"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    lines = [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]
    assert {line["status"] for line in lines} == {"passed"}
    parts = {line["job"].split("/")[0] for line in lines}
    assert parts >= {"kernels", "probe", "models", "long", "cublas", "tuned", "speed", "drafts"}
    assert parts >= {"draft-model", "families", "services"}
    found = {line["job"]: line["found"] for line in lines}
    assert found["families/qwen3_5_moe_text/fp32"]["prediction_head"]
    assert sorted(path.name for path in folder.iterdir()) == ["results.jsonl", "tuning.txt"]
    assert found["gpu"]["kernel_architecture"] == 90
    assert found["speed/gpt-oss/fp32"]["is_tuned"]
    winners = (folder / "tuning.txt").read_text()
    assert "bf16/mxfp4/experts/1x64=" in winners
    assert "split_rows=" in winners
