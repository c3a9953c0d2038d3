"""The dashboards against a real Prometheus and Grafana's models, and the alerts under promtool."""

import itertools
import json
import math
import re
import urllib.parse
import urllib.request

import pytest
import yaml
from deploy.tools import CHART, ROOT, free_ports, need, render, run, running
from end_to_end.api import PERSON, ComputeClient, raw
from end_to_end.processes import wait_until
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models import dashboard as models

BOARDS = {
    path.stem: json.loads(path.read_text()) for path in (CHART / "files/dashboards").glob("*.json")
}
ALERTS = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]


def ask(port, path, **parameters):
    url = f"http://127.0.0.1:{port}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            return json.load(response)["data"]
    except OSError as error:
        assert getattr(error, "code", 503) == 503, (parameters, error)  # noqa: PT017
        return None


def test_every_query_returns_data_from_both_services_under_load(
    start_grammar, start_tiny, tmp_path
):
    queries = [
        target["expr"]
        for board in BOARDS.values()
        for panel in board["panels"]
        for target in panel["targets"]
    ]
    variables = {"$namespace": ".*", "$job": ".*", "$__rate_interval": "1m"}
    left = {re.sub(r"\$\w+", lambda name: variables[name[0]], query) for query in queries}
    [port] = free_ports(1)
    with start_grammar() as grammar, start_tiny(grammar.address) as compute:
        # Compose's own configuration, but for the addresses and the pace.
        config = yaml.safe_load((ROOT / "deploy/compose/prometheus.yaml").read_text())
        config |= {
            "global": {"scrape_interval": "1s"},
            "rule_files": [str(CHART / "files/alerts.yaml")],
        }
        for job, server in zip(config["scrape_configs"], [compute, grammar], strict=True):
            job["static_configs"] = [
                {"targets": [urllib.parse.urlsplit(server.metrics_url).netloc]}
            ]
        (tmp_path / "config").write_text(json.dumps(config))
        flags = [
            f"--config.file={tmp_path}/config",
            f"--storage.tsdb.path={tmp_path}/data",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        numbers = itertools.count()

        def load_and_look():
            schema = json.dumps(PERSON | {"title": str(next(numbers))})
            ComputeClient(compute.channel).generate(
                raw("a", constraint={"json_schema": schema}, max_tokens=40)
            )
            for query in list(left):
                series = (ask(port, "query", query=query) or {}).get("result")
                if series and all(math.isfinite(float(each["value"][1])) for each in series):
                    left.remove(query)
            return not left

        with running([need("prometheus"), *flags], tmp_path / "log"):
            try:
                wait_until(load_and_look)
            finally:
                print(*left, sep="\n")
            assert ask(port, "label/job/values") == ["lockstep-compute", "lockstep-grammar"]
        exported = {
            re.sub(r"(_bucket|_sum|_count)?(\{.*)?$", "", name)
            for each in (grammar, compute)
            for name in each.metrics()
        }

    def named(text):
        return set(re.findall(r"lockstep_(\w+?)(?:_bucket)?\b", text))

    assert named(" ".join(queries)) == exported
    assert named(json.dumps(ALERTS) + json.dumps(BOARDS)) <= exported
    manual = (ROOT / "docs/operations.md").read_text()
    assert [name for name in exported if f"`{name}" not in manual] == []


def is_within(part, whole):
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(
            is_within(value, whole.get(key)) for key, value in part.items()
        )
    if isinstance(part, list):
        return (
            isinstance(whole, list) and len(part) == len(whole) and all(map(is_within, part, whole))
        )
    return part == whole


@pytest.mark.parametrize("name", ["serving", "grammar", "precision"])
def test_grafanas_models_keep_every_field_of_a_dashboard(name):
    register_default_plugins()

    def round_trip(board):
        return json.loads(JSONEncoder().encode(models.Dashboard.from_json(board)))

    board = BOARDS[name]
    assert is_within(board, round_trip(board))
    misspelled = json.loads(json.dumps(board).replace("legendFormat", "legendFromat"))
    assert not is_within(misspelled, round_trip(misspelled))
    assert {each["type"] for each in board["templating"]["list"]} <= set(models.VariableType)
    assert len(
        {(panel["gridPos"]["x"], panel["gridPos"]["y"]) for panel in board["panels"]}
    ) == len(board["panels"])


SUCCESS = 'lockstep_request_success_total{finished_reason="stop"}'
FIRST_TOKEN = "lockstep_time_to_first_token_seconds_bucket"
PRESENT = {"lockstep_engine_steps_total{}": (1, 1), "lockstep_grammar_open_sessions{}": (0, 0)}
# Each series' growth a minute when all is well, and when the alert should fire.
CASES = {
    "LockstepDown": {"up{}": ("1+0", "0+0")},
    "LockstepHasNoReplica": {"lockstep_grammar_open_sessions{}": (0, "_")},
    "LockstepRequestsFail": {
        SUCCESS: (100, 100),
        'lockstep_request_failure_total{code="UNAVAILABLE"}': (1, 20),
    },
    "LockstepOverloaded": {
        'lockstep_request_failure_total{code="RESOURCE_EXHAUSTED"}': (0, 1),
        'lockstep_request_failure_total{code="CANCELLED"}': (9, 9),
    },
    "LockstepSlowFirstToken": {
        f'{FIRST_TOKEN}{{le="{bound}"}}': growth
        for bound, growth in [(10, (99, 50)), (50, (100, 100)), ("+Inf", (100, 100))]
    },
    "LockstepKvCacheFull": {"lockstep_num_preemptions_total{}": (1, 30)},
    "LockstepForcedEndings": {SUCCESS: (100, 100), SUCCESS.replace("stop", "forced_end"): (1, 20)},
    "LockstepPlanDowngraded": {'lockstep_plan_downgrades_total{setting="kv_type"}': (0, "1+0")},
    "LockstepOverflows": {
        'lockstep_precision_fallbacks_total{kind="overflow"}': (0, 5),
        'lockstep_precision_fallbacks_total{kind="margin"}': (99, 99),
    },
    "LockstepWaitsForMasks": {
        "lockstep_mask_wait_seconds_total{}": (1, 20),
        "lockstep_engine_step_seconds_total{}": (60, 60),
    },
    "LockstepGrammarReplicasFail": {"lockstep_session_rebuilds_total{}": (0, 1)},
}


@pytest.mark.parametrize("source", ["file", "chart"])
def test_each_alert_fires_when_it_should_and_only_then(source, tmp_path):
    rules = {"groups": [{"name": "lockstep", "rules": ALERTS}]}
    if source == "chart":
        rules = render({"monitoring": {"alerts": {"enabled": True}}})[
            "PrometheusRule", "demo-lockstep-alerts"
        ]["spec"]
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    assert [rule["alert"] for rule in ALERTS] == list(CASES)
    assert all(rule["annotations"]["description"] for rule in ALERTS)
    tests = []
    for (alert, series), fires in itertools.product(CASES.items(), [False, True]):
        own = '{namespace="apps", job="demo-lockstep-compute-headless", '
        inputs = []
        for name, growth in (PRESENT | series).items():
            values = growth[fires] if isinstance(growth[fires], str) else f"0+{growth[fires]}"
            inputs.append(
                {"series": name.replace("{", own).replace(", }", "}"), "values": f"{values}x40"}
            )
        check = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "40m"}
        check["exp_samples"] = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] * fires
        tests.append(
            {
                "name": f"{alert} {fires}",
                "interval": "1m",
                "input_series": inputs,
                "promql_expr_test": [check],
            }
        )
    (tmp_path / "tests.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": tests}))
    assert "SUCCESS" in run("promtool", "test", "rules", "tests.yaml", cwd=tmp_path).stdout
