"""`cmake --install`, the script that pushes the images, and the Compose file."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from deploy.tools import ROOT, render, run

TARGETS = re.findall(r"^FROM .* AS (\S+)$", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE)


def test_an_installation_has_the_programs_and_protos_that_compile(build, tmp_path):
    prefix = tmp_path / "my prefix"
    run("cmake", "--install", build, "--prefix", prefix)
    for program in ["lockstep", "lockstep-grammar", "lockstep-compute"]:
        assert re.fullmatch(
            rf"{program} \d+\.\d+\.\d+\n", run(prefix / "bin" / program, "--version").stdout
        )
    run("protoc", "-I", prefix / "include", "-o", os.devnull, "lockstep/compute/v1/compute.proto")


@pytest.mark.parametrize("flags", [[], ["--cuda"]])
def test_the_images_script_builds_pushes_and_prints_values_that_the_chart_takes(flags):
    variables = os.environ | {"CONTAINER_ENGINE": "echo"}
    result = run(
        ROOT / "scripts/images", *flags, "registry.example:5000/team/", "1234", env=variables
    )
    pods = [
        each["spec"]["template"]["spec"]
        for (kind, _), each in render(yaml.safe_load(result.stdout)).items()
        if kind == "Deployment"
    ]
    images = {pod["containers"][0]["image"] for pod in pods}
    assert images == set(re.findall(r"^push (\S+)$", result.stderr, re.MULTILINE))
    assert f"registry.example:5000/team/lockstep-compute{'-cuda' * len(flags)}:1234" in images
    assert set(re.findall(r"--target (\S+)", result.stderr)) <= set(TARGETS)


@pytest.mark.parametrize(
    "arguments", [[], ["https://registry.example"], ["registry.example", 'a"b']]
)
def test_the_images_script_refuses_bad_names(arguments):
    result = subprocess.run(
        [ROOT / "scripts/images", *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"CONTAINER_ENGINE": "echo"},
    )
    assert (result.returncode > 0, result.stdout, "build" in result.stderr) == (True, "", False)


def test_compose_reads_its_file_and_all_that_it_names_is_there(lockstep):
    folder = ROOT / "deploy/compose"
    services = json.loads(run("docker-compose", "config", "--format", "json", cwd=folder).stdout)[
        "services"
    ]
    mounts = {
        volume["target"]: Path(volume["source"])
        for each in services.values()
        for volume in each.get("volumes", [])
        if volume["type"] == "bind"
    }
    assert all(source.exists() for source in mounts.values())
    assert (
        yaml.safe_load((folder / "grafana-dashboards.yaml").read_text())["providers"][0]["options"][
            "path"
        ]
        in mounts
    )
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {
        "127.0.0.1"
    }
    for job in yaml.safe_load((folder / "prometheus.yaml").read_text())["scrape_configs"]:
        name, port = job["static_configs"][0]["targets"][0].split(":")
        assert services[name]["build"]["target"] in TARGETS
        assert services[name]["command"][-2:] == ["--metrics", f"0.0.0.0:{port}"]
        assert all(
            word in lockstep("--help", program=f"lockstep-{name}").stdout
            for word in services[name]["command"][::2]
        )
