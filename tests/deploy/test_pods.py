"""The rendered pods' commands, environment and probes, run as local processes."""

import contextlib
import re
import ssl
import subprocess

import grpc
import openai
import pytest
from deploy.tools import free_ports, render, running
from end_to_end.api import TIMEOUT_SECONDS
from end_to_end.processes import environment, wait_until
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support import local_hub
from support.certificates import write_certificates

PORTS = [50051, 50052, 50061, 50062, 8000, 9101, 9102]
NAME = 'my "model" $(HF_HOME): {x}'


class Node:
    """Stands in for a kubelet: a folder for each volume, and loopback for the network."""

    def __init__(self, build, folder, resources, volumes, secrets):
        self._build, self._folder = build, folder
        self._volumes, self._secrets = volumes, secrets
        self.ports = dict(zip(PORTS, free_ports(len(PORTS)), strict=True))
        self._hosts = [f"{name}.apps.svc" for kind, name in resources if kind == "Service"]

    def _volume(self, pod, name):
        [volume] = [each for each in pod["volumes"] if each["name"] == name]
        if claim := volume.get("persistentVolumeClaim"):
            return self._volumes[claim["claimName"]]
        folder = self._folder / f"{pod['containers'][0]['name']}-{name}"
        folder.mkdir(exist_ok=True)
        if secret := volume.get("secret"):
            data = self._secrets[secret["secretName"]]
            for item in secret.get("items", [{"key": key, "path": key} for key in data]):
                (folder / item["path"]).write_text(data[item["key"]])
        return folder

    def command(self, pod, container):
        mounts = {
            each["mountPath"]: self._volume(pod, each["name"])
            for each in container.get("volumeMounts", [])
        }
        variables = {}

        def localize(text):
            text = re.sub(
                r"\$\$|\$\((\w+)\)", lambda m: variables.get(m[1], m[0]) if m[1] else "$", text
            )
            for path, folder in mounts.items():
                text = re.sub(f"(^|=){path}(?=/|$)", rf"\1{folder}", text)
            for host in ["0.0.0.0", *self._hosts]:
                text = text.replace(host, "127.0.0.1")
            assert ".svc" not in text
            return re.sub(r":(\d+)$", lambda m: f":{self.ports.get(int(m[1]), m[1])}", text)

        for each in container.get("env", []):
            source = each.get("valueFrom", {}).get("secretKeyRef")
            variables[each["name"]] = (
                self._secrets[source["name"]][source["key"]] if source else localize(each["value"])
            )
        program, *words = container["command"] + container["args"]
        return [self._build / "bin" / program, *map(localize, words)], variables

    def passes(self, probe):
        request = health_pb2.HealthCheckRequest(service=probe["grpc"].get("service", ""))
        with grpc.insecure_channel(
            f"127.0.0.1:{self.ports[probe['grpc']['port']]}",
            [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)],
        ) as channel:
            try:
                return (
                    health_pb2_grpc.HealthStub(channel).Check(request).status
                    == health_pb2.HealthCheckResponse.SERVING
                )
            except grpc.RpcError:
                return False

    @contextlib.contextmanager
    def start(self, pod, container):
        command, variables = self.command(pod, container)
        with running(
            command, self._folder / f"{container['name']}.log", env=variables, cwd="/"
        ) as process:
            wait_until(lambda: process.poll() is not None or self.passes(container["startupProbe"]))
            assert self.passes(container["readinessProbe"])
            assert self.passes(container["livenessProbe"])
            yield
            process.terminate()
            assert process.wait(pod["terminationGracePeriodSeconds"]) == 0

    @contextlib.contextmanager
    def start_all(self, resources):
        with contextlib.ExitStack() as stack:
            for (kind, _), each in resources.items():
                pod = each["spec"]["template"]["spec"] if kind == "Deployment" else {}
                for container in pod.get("initContainers", []) + pod.get("containers", []):
                    stack.enter_context(self.start(pod, container))
            yield

    def run_helm_test(self, resources):
        pod = resources["Pod", "demo-lockstep-test"]["spec"]
        command, variables = self.command(pod, pod["containers"][0])
        assert subprocess.check_output(
            command, env=environment(**variables), text=True, timeout=TIMEOUT_SECONDS
        ) in ["Yes\n", "No\n"]


@pytest.mark.parametrize("sidecar", [False, True])
def test_pods_with_tls_tokens_and_a_volume_serve_a_constrained_request(
    sidecar, build, byte_model, tmp_path
):
    secrets = {f"{part}-tokens": {"token": f"{part}-token"} for part in ["compute", "grammar"]}
    for name in ["compute", "compute-client", "grammar", "grammar-client"]:
        write_certificates(tmp_path, name)
        files = {"tls.crt": f"{name}.pem", "tls.key": f"{name}.key", "ca.crt": f"{name}-ca.pem"}
        secrets[name] = {key: (tmp_path / file).read_text() for key, file in files.items()}
    values = {
        part: {
            "tls": {"secretName": part, "clientSecretName": f"{part}-client"},
            "tokenSecretName": f"{part}-tokens",
        }
        for part in ["compute", "grammar"]
    }
    if sidecar:
        values["grammar"] = {"sidecar": True}
    values["model"] = {
        "volume": {"persistentVolumeClaim": {"claimName": "models"}},
        "path": byte_model.name,
        "servedName": NAME,
    }
    resources = render(values)
    node = Node(build, tmp_path, resources, {"models": byte_model.parent}, secrets)
    context = ssl.create_default_context(cafile=tmp_path / "compute-ca.pem")
    context.load_cert_chain(tmp_path / "compute-client.pem", tmp_path / "compute-client.key")
    transport = openai.DefaultHttpxClient(verify=context, trust_env=False)
    client = openai.OpenAI(
        base_url=f"https://127.0.0.1:{node.ports[8000]}/v1",
        api_key="compute-token",
        http_client=transport,
    )
    with node.start_all(resources):
        node.run_helm_test(resources)
        reply = client.completions.create(
            model=NAME, prompt="a", extra_body={"structured_outputs": {"regex": "[0-9]{5}"}}
        )
    assert re.fullmatch("[0-9]{5}", reply.choices[0].text)


def test_a_new_pod_reuses_the_weights_that_the_last_one_fetched(build, byte_model, tmp_path):
    (tmp_path / "claim").mkdir()
    hub = local_hub.LocalHub({file.name: file.read_bytes() for file in byte_model.iterdir()})
    try:
        resources = render(
            {"model": {"name": local_hub.NAME, "hubEndpoint": hub.url, "hubTokenSecretName": "hub"}}
        )
        [claim] = [name for kind, name in resources if kind == "PersistentVolumeClaim"]
        node = Node(
            build,
            tmp_path,
            resources,
            {claim: tmp_path / "claim"},
            {"hub": {"token": "hub-token"}},
        )
        with node.start_all(resources):
            node.run_helm_test(resources)
    finally:
        hub.stop()
    assert {request.authorization for request in hub.requests} == {"Bearer hub-token"}
    with node.start_all(resources):  # The hub is gone.
        node.run_helm_test(resources)
