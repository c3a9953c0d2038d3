"""Runs each adapter's checks in a process that has the engine's own package.

Both engines' default wheels need a GPU to serve. So each is installed with only what its classes
need to be imported, and the checks drive those classes with logits from transformers.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = [
    "apache-tvm-ffi==0.1.16",
    "msgspec==0.23.0",
    "pillow==13.0.0",
    "pybase64==1.6.0",
    "pyzmq==27.3.0",
]
PACKAGES = {
    "sglang": ["sglang==1.0.1", "partial-json-parser==0.2.1.1.post7", "torchvision==0.29.2"],
    "vllm": [
        "vllm==0.36.0",
        "cbor2==6.4.0",
        "einops==0.8.2",
        "oss-harmony==0.0.12",
        "prometheus-client==0.27.0",
        "py-cpuinfo==9.0.0",
        "xgrammar==0.2.9",
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("engine", PACKAGES)
def test_the_adapter_works_with_the_engines_own_classes(engine, tmp_path):
    packages = [*PACKAGES[engine], *SHARED, ROOT / "clients/python"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", tmp_path, *packages], check=True)
    checks = Path(__file__).with_name(f"{engine}_checks.py")
    command = [sys.executable, "-m", "pytest", "--quiet", checks]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)
