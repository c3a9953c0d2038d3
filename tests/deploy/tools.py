"""Runs the tools that scripts/lib/deploy_tools.sh installs."""

import contextlib
import json
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import yaml
from end_to_end.api import TIMEOUT_SECONDS

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "deploy/helm/lockstep"


def need(program):
    return shutil.which(program) or pytest.skip(f"needs {program}; scripts/test installs it")


def run(program, *arguments, check=True, **options):
    command = [need(program), *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, **options
    )
    assert result.returncode == 0 or not check, result.stdout + result.stderr
    return result


def render(values=None, *flags, release="demo"):
    """The chart's resources, by kind and name."""
    text = run(
        "helm",
        "template",
        release,
        CHART,
        "-n",
        "apps",
        *flags,
        "-f",
        "-",
        input=json.dumps(values or {}),
    ).stdout
    return {
        (each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each
    }


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextlib.contextmanager
def running(command, log, **options):
    with (
        log.open("w") as file,
        subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
            print(log.read_text()[-3000:])
