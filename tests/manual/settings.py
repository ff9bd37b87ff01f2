"""Gives the examples that are settings to what reads them. Each takes a Reader and the text."""

import json
import re
import shlex

import pytest

import segreduce
from tests.deploy.chart import DEPLOY, only, pod_of, program, render
from tests.e2e.daemon import ROOT
from tests.e2e.package.build import run


def parse_yaml(text):
    return pytest.importorskip("yaml").safe_load(text)


def token_file(reader, text):
    (reader.folder / "tokens.json").write_text(text)
    address = reader.serve("--token-file tokens.json").address
    for tenant in json.loads(text)["tenants"]:
        for token in tenant["tokens"]:
            with segreduce.Client(address, token=token) as client:
                assert client.reduce([1, 2], "sum", fixed_length=2) == 3


def helm_install(_, command):
    """Renders it, and so checks its values against the chart's schema."""
    assert run(program("helm"), "template", *shlex.split(command, comments=True)[2:], cwd=ROOT)


def sidecars(_, text):
    values = parse_yaml(text)
    _, *added = pod_of(render(values))["containers"]
    assert [each["image"] for each in added] == [each["image"] for each in values["sidecars"]]


def subchart(reader, text):
    chart = reader.folder / "parent"
    chart.mkdir()
    start = "apiVersion: v2\nname: parent\nversion: 1.0.0\n"
    (chart / "Chart.yaml").write_text(start + text.replace("PATH", str(ROOT)))
    run(program("helm"), "dependency", "build", "--skip-refresh", chart)
    assert pod_of(render({}, chart=chart)) == pod_of(render({}))
    assert render({"segreduce": {"enabled": False}}, chart=chart) == []


def prometheus(reader, text):
    (reader.folder / "deploy").symlink_to(DEPLOY)
    (reader.folder / "prometheus.yaml").write_text(text)
    run(program("promtool"), "check", "config", reader.folder / "prometheus.yaml")
    (job,) = parse_yaml(text)["scrape_configs"]
    assert f'up{{job="{job["job_name"]}"}}' in (DEPLOY / "monitoring/alerts.yaml").read_text()


def expect_samples(reader, query, series, samples):
    """Prometheus answers the query with `samples`. Both map a series to its value."""
    expected = [{"labels": labels, "value": value} for labels, value in samples.items()]
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": str(value)} for name, value in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "0m", "exp_samples": expected}],
    }
    (reader.folder / "query.yaml").write_text(json.dumps({"tests": [test]}))
    run(program("promtool"), "test", "rules", reader.folder / "query.yaml")


def adapter_rule(reader, text):
    """Fills in its template as prometheus-adapter would, for the autoscaler's metric."""
    (rule,) = parse_yaml(text)
    autoscaler = only(render({"autoscaling": {"enabled": True}}), "HorizontalPodAutoscaler")
    metric = autoscaler["spec"]["metrics"][0]["pods"]["metric"]["name"]
    assert rule["seriesQuery"] == metric
    fields = {"Series": metric, "LabelMatchers": 'pod=~"a"', "GroupBy": "pod"}
    query = re.sub(r"<<\.(\w+)>>", lambda field: fields[field[1]], rule["metricsQuery"])
    series = {f'{metric}{{pod="a", job="segreduce"}}': 3, f'{metric}{{pod="b"}}': 5}
    expect_samples(reader, query, series, {'{pod="a"}': 3})


def hardware_join(reader, query):
    scrape = reader.start_daemon("--devices=2,5", backend="cpu").scrape()
    ours = sorted(re.findall(r"^(segreduce_device_healthy\{.*\}) 1$", scrape, re.M))
    first, second = (re.search(r'uuid="(.*?)"', series)[1] for series in ours)
    # The exporter may repeat a GPU for each pod that shares it, and has GPUs that are not ours.
    theirs = [(first, "a", 61), (first, "b", 61), (second, "a", 48), ("GPU-other", "c", 90)]
    series = dict.fromkeys(ours, 1) | {
        f'DCGM_FI_DEV_GPU_TEMP{{UUID="{uuid}", pod="{pod}"}}': celsius
        for uuid, pod, celsius in theirs
    }
    samples = {f'{{device="2", uuid="{first}"}}': 61, f'{{device="5", uuid="{second}"}}': 48}
    expect_samples(reader, query, series, samples)
