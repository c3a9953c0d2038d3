"""The chart on a real kube-apiserver, under the restricted Pod Security level."""

import json
import ssl
import urllib.error
import urllib.request

import pytest
import yaml
from deploy.tools import CHART, ROOT, free_ports, need, render, run, running
from end_to_end.processes import wait_until
from support.certificates import write_certificates

GPU = yaml.safe_load((CHART / "values-gpu.yaml").read_text())
GUARDED = {
    "tls": {"secretName": "server", "clientSecretName": "client"},
    "tokenSecretName": "tokens",
}
SCALED = {"autoscaling": {"enabled": True}}
EVERYTHING = {
    "model": {
        "hubTokenSecretName": "hub",
        "hubEndpoint": "https://hub.example",
        "cache": {"persistent": False},
    },
    "compute": GUARDED
    | {
        "autoscaling": {"enabled": True, "targetWaitingRequests": 4},
        "podLabels": {"team": "a"},
        "extraArgs": ["--max-queue", 2000000],
        "allowHosts": ["http.example"],
        "allowOrigins": ["https://app.example", "*"],
    },
    "grammar": GUARDED
    | SCALED
    | {"nodeSelector": {"pool": "cpu"}, "disruptionBudget": {"maxUnavailable": "50%"}},
    "ingress": {
        api: {"enabled": True, "host": f"{api}.example", "tlsSecretName": "edge"}
        for api in ["http", "grpc"]
    },
    "networkPolicy": {"clients": [{"podSelector": {}}], "scrapers": [{"namespaceSelector": {}}]},
    "monitoring": {part: {"enabled": True} for part in ["serviceMonitors", "alerts", "dashboards"]},
}


class Cluster:
    def __init__(self, folder, port):
        self._url = f"https://127.0.0.1:{port}"
        context = ssl.create_default_context(cafile=folder / "api-ca.pem")
        handlers = [urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)]
        self._opener = urllib.request.build_opener(*handlers)
        self._config = folder / "kubeconfig"
        config = {"apiVersion": "v1", "kind": "Config", "current-context": "c"}
        config["clusters"] = [
            {
                "name": "c",
                "cluster": {
                    "server": self._url,
                    "certificate-authority": str(folder / "api-ca.pem"),
                },
            }
        ]
        config["users"] = [{"name": "c", "user": {"token": "admin"}}]
        config["contexts"] = [{"name": "c", "context": {"cluster": "c", "user": "c"}}]
        self._config.write_text(json.dumps(config))

    def call(self, path, body=None):
        """The status and the text."""
        headers = {"Authorization": "Bearer admin", "Content-Type": "application/json"}
        request = urllib.request.Request(
            self._url + path, body and json.dumps(body).encode(), headers
        )
        try:
            with self._opener.open(request) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError as error:
            return 0, str(error)

    def add_namespace(self, name):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        assert (
            self.call("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})[0]
            == 201
        )

    def helm(self, *arguments, values=None):
        return run(
            "helm", "--kubeconfig", self._config, *arguments, input=json.dumps(values or {})
        ).stdout

    def admit(self, namespace, spec):
        """No controller runs here, so the pods are offered one by one."""
        pod = {"metadata": {"name": "pod"}, "spec": spec}
        return self.call(
            f"/api/v1/namespaces/{namespace}/pods?dryRun=All&fieldValidation=Strict", pod
        )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    write_certificates(folder, "api")
    (folder / "tokens.csv").write_text("admin,admin,admin,system:masters\n")
    port, *etcd_ports = free_ports(3)
    store, peer = (f"http://127.0.0.1:{each}" for each in etcd_ports)
    etcd = [
        need("etcd"),
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
    ]
    etcd += [
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
        "--unsafe-no-fsync",
    ]
    api = [
        need("kube-apiserver"),
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        f"--secure-port={port}",
    ]
    api += [
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
    ]
    api += [
        "--tls-cert-file=api.pem",
        "--tls-private-key-file=api.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
    ]
    api += [
        "--service-account-key-file=api.pem",
        "--service-account-signing-key-file=api.key",
        "--service-account-issuer=test",
    ]
    # Those two wait for controllers.
    api += ["--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection"]
    with running(etcd, folder / "etcd.log"), running(api, folder / "api.log", cwd=folder) as server:
        started = Cluster(folder, port)
        wait_until(lambda: server.poll() is not None or started.call("/readyz")[0] == 200)
        assert server.poll() is None
        yield started


def add_monitoring_kinds(cluster):
    """Only their names: the operator's own schemas are not at hand."""
    group = "monitoring.coreos.com"
    for kind in ["ServiceMonitor", "PrometheusRule"]:
        plural = f"{kind.lower()}s"
        schema = {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        }
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
        cluster.call(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            {"metadata": {"name": f"{plural}.{group}"}, "spec": spec},
        )
        wait_until(lambda p=plural: p in cluster.call(f"/apis/{group}/v1")[1])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("cpu", {}),
        ("gpu", GPU),
        ("sidecar", {"grammar": {"sidecar": True}}),
        ("everything", EVERYTHING),
    ],
)
def test_it_installs_upgrades_and_has_its_pods_admitted(cluster, name, values):
    cluster.add_namespace(name)
    if name == "everything":
        add_monitoring_kinds(cluster)
    release = ["demo", CHART, "-n", name, "-f", "-"]
    assert "rollout status" in cluster.helm("install", *release, values=values)
    cluster.helm(
        "upgrade", *release, "--set", "compute.image.tag=next,drain.seconds=300", values=values
    )
    deployments = json.loads(cluster.call(f"/apis/apps/v1/namespaces/{name}/deployments")[1])[
        "items"
    ]
    pods = [each["spec"]["template"]["spec"] for each in deployments]
    assert len(pods) == (1 if name == "sidecar" else 2)
    assert pods[0]["containers"][0]["image"] == "lockstep-compute:next"
    assert all(pod["terminationGracePeriodSeconds"] > 300 + 5 for pod in pods)
    for pod in [*pods, render(values)["Pod", "demo-lockstep-test"]["spec"]]:
        status, text = cluster.admit(name, pod)
        assert status == 201, text
    assert "violates PodSecurity" in cluster.admit(name, pods[0] | {"securityContext": {}})[1]
    # From these values to another kind's, and away.
    cluster.helm("upgrade", *release, values={"grammar": {"sidecar": name != "sidecar"}})
    cluster.helm("uninstall", "demo", "-n", name)


def test_gpu_values_ask_for_a_gpu_name_the_device_and_need_no_spare_one():
    spec = render(GPU | {"model": {"cache": {"persistent": False}}})[
        "Deployment", "demo-lockstep-compute"
    ]["spec"]
    [container] = spec["template"]["spec"]["containers"]
    assert container["resources"]["limits"] == {"cpu": 4, "memory": "16Gi", "nvidia.com/gpu": 1}
    assert "--device=cuda" in container["args"]
    assert spec["strategy"]["rollingUpdate"]["maxSurge"] == 0
    assert spec["template"]["spec"]["tolerations"] == GPU["compute"]["tolerations"]


@pytest.mark.parametrize("sidecar", [False, True])
def test_selectors_and_ports_find_what_they_name(sidecar):
    resources = render(EVERYTHING | {"grammar": {"sidecar": sidecar}})
    of_kind = lambda kind: [each for (own, _), each in resources.items() if own == kind]  # noqa: E731
    pods = [each["spec"]["template"] for each in of_kind("Deployment")]

    def select(selector, candidates):
        return [
            each for each in candidates if selector.items() <= each["metadata"]["labels"].items()
        ]

    for service in of_kind("Service"):
        [pod] = select(service["spec"]["selector"], pods)
        containers = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
        open_ports = {
            value for each in containers for port in each["ports"] for value in port.values()
        }
        assert {port["targetPort"] for port in service["spec"]["ports"]} <= open_ports
    for monitor in of_kind("ServiceMonitor"):
        services = select(monitor["spec"]["selector"]["matchLabels"], of_kind("Service"))
        assert [port["name"] for each in services for port in each["spec"]["ports"]].count(
            "metrics"
        ) == 1
    for each in of_kind("PodDisruptionBudget") + of_kind("NetworkPolicy"):
        assert (
            len(
                select(
                    each["spec"].get("selector", each["spec"].get("podSelector"))["matchLabels"],
                    pods,
                )
            )
            == 1
        )
    assert "2000000" in pods[0]["spec"]["containers"][0]["args"]


def test_long_release_names_stay_apart_and_within_the_limit():
    first, second = ({name for _, name in render(release="a" * 52 + end)} for end in "bc")
    assert not first & second
    assert max(map(len, first)) <= 63


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("compute.replica=2", "replica"),
        ("compute.device=auto", "device"),
        ("compute.replicas=-1", "replicas"),
        ("compute.image.tag=latest", "tag"),
        ("model.cache.size=lots", "size"),
        ("grammar.tokenSecretName=Not a name", "tokenSecretName"),
        ("compute.replicas=2", "ReadWriteMany"),
        ("model.path=a", "model.path needs model.volume"),
        ("grammar.sidecar=true,grammar.tokenSecretName=a", "takes no tls"),
        ("compute.tls.clientSecretName=a", "needs compute.tls.secretName"),
        ("grammar.autoscaling.minReplicas=9", "above maxReplicas"),
        ("compute.resources.limits.nvidia\\.com/gpu=1", "compute.device=cuda"),
        (
            "compute.device=cuda,compute.autoscaling.enabled=true,model.cache.persistent=false",
            "targetWaitingRequests",
        ),
        ("ingress.http.enabled=true", "ingress.http.host"),
    ],
)
def test_bad_values_are_refused_by_name(setting, message):
    result = run("helm", "template", CHART, "--set", setting, check=False)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr


def test_it_passes_helms_linter_and_has_the_programs_version(lockstep):
    run("helm", "lint", "--strict", CHART)
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert lockstep("--version").stdout == f"lockstep {version}\n"
    assert f'version = "{version}"' in (ROOT / "clients/python/pyproject.toml").read_text()
