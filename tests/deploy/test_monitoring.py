"""The dashboard, the alerts and the autoscaler ask only for what a real daemon exports."""

import json
import re
import subprocess

import pytest

from tests.deploy.chart import DEPLOY, only, program, render
from tests.e2e.daemon import write_token_file

yaml = pytest.importorskip("yaml")

MONITORING = DEPLOY / "monitoring"
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
RULES = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_metric_and_label_value_is_in_a_real_scrape(start_daemon, tmp_path):
    tokens = write_token_file(tmp_path / "tokens.json", {"a": "a" * 20})
    scrape = start_daemon("--token-file", tokens, "--state-dir", tmp_path / "state").scrape()
    exported = set(re.findall(r"^\w+", scrape, re.MULTILINE))
    variables = [variable["query"] for variable in DASHBOARD["templating"]["list"]]
    queries = " ".join([*PANEL_QUERIES, *variables, *(rule["expr"] for rule in RULES)])

    used = set(re.findall(r"segreduce_\w+", queries))
    assert used
    assert used - exported == set()
    matchers = re.findall(r'\b(code|reason)[=!~]+"([^"]+)"', queries)
    assert matchers
    for label, values in matchers:
        for value in values.split("|"):
            assert f'{label}="{value}"' in scrape


def test_the_autoscalers_metric_is_recorded():
    autoscaler = only(render({"autoscaling": {"enabled": True}}), "HorizontalPodAutoscaler")
    name = autoscaler["spec"]["metrics"][0]["pods"]["metric"]["name"]
    assert name in [rule.get("record") for rule in RULES]


def test_every_alert_fires_when_it_should():
    promtool("test", "rules", MONITORING / "alerts_test.yaml")
    tests = yaml.safe_load((MONITORING / "alerts_test.yaml").read_text())["tests"]
    fired = {c["alertname"] for test in tests for c in test["alert_rule_test"] if "exp_alerts" in c}
    assert fired == {rule["alert"] for rule in RULES if "alert" in rule}


def test_the_dashboards_queries_parse(tmp_path):
    rules = [
        {"record": f"panel_{number}", "expr": query.replace("$__rate_interval", "1m")}
        for number, query in enumerate(PANEL_QUERIES)
    ]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")
