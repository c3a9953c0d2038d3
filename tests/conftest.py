"""Fixtures that every Python test may use."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest_plugins = ["end_to_end.fixtures"]

ROOT = Path(__file__).resolve().parent.parent
SKIPS_ALLOWED_IN_CI = (
    "needs a GPU",
    "needs a machine without a GPU",
    "needs the outside test sets",
)


def pytest_configure(config):
    """Does what building the Python package does, so that it can be imported where it lies."""
    if hasattr(config, "workerinput"):
        return  # The process that started this parallel worker has done it.
    target = ROOT / "clients/python/src/lockstep_client/protos.binpb"
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports"]
    command += [f"--descriptor_set_out={target}", "lockstep/compute/v1/compute.proto"]
    subprocess.run(command, cwd=ROOT / "proto", check=True)


def refuse_skip(report):
    """In CI a skip could hide a missing tool, so it fails unless no script could have helped it."""
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not any(excuse in reason for excuse in SKIPS_ALLOWED_IN_CI):
            report.outcome, report.longrepr = "failed", f"CI allows no such skip. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_skip((yield))


@pytest.fixture(scope="session")
def build():
    """The build folder, with the programs in bin/ and test-bin/."""
    return Path(os.environ.get("TEST_BUILD_DIR", ROOT / "build"))


@pytest.fixture(scope="session")
def smol():
    """The folder of SmolLM2-135M-Instruct."""
    from huggingface_hub import snapshot_download

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))


@pytest.fixture(scope="session")
def shared_data():
    """The outside test sets, which are kept beside the checkout and not in it."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"needs the outside test sets in {folder}")
    return folder
