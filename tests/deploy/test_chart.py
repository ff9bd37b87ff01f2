"""What the chart renders."""

import base64
import json

import pytest

from tests.deploy.chart import VARIANTS, helm, only, pod_of, render


def test_the_default_needs_a_gpu_and_a_token():
    objects = render({})
    (container,) = pod_of(objects)["containers"]
    assert {"--backend=cuda", "--token-file=/mnt/tokens/tokens.json"} <= set(container["args"])
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert only(objects, "Deployment")["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0
    token = only(objects, "Secret")["data"]["token"]
    assert len(base64.b64decode(token)) >= 32
    assert token != only(render({}), "Secret")["data"]["token"]


def test_the_cpu_variant_asks_for_no_gpu():
    pod = pod_of(render({**VARIANTS["everything"], "backend": "cpu"}))
    assert "nvidia" not in json.dumps(pod)


def test_the_kubelet_outwaits_the_drain_and_the_preload():
    values = {
        "drain": {"delaySeconds": 20, "graceSeconds": 100},
        "preload": {"timeoutSeconds": 7201},
    }
    pod = pod_of(render(values))
    assert pod["terminationGracePeriodSeconds"] > 121
    probe = pod["containers"][0]["startupProbe"]
    assert probe["failureThreshold"] * probe["periodSeconds"] >= 7201


def test_an_existing_secret_replaces_the_generated_one():
    objects = render({"auth": {"existingSecret": "mine"}})
    assert "Secret" not in [document["kind"] for document in objects]
    assert pod_of(objects)["volumes"] == [{"name": "tokens", "secret": {"secretName": "mine"}}]


def test_an_empty_list_of_peers_admits_nobody():
    policy = only(render({"networkPolicy": {"clients": [], "scrapers": []}}), "NetworkPolicy")
    assert not policy["spec"]["ingress"]


def test_the_service_monitor_scrapes_each_pod_once():
    objects = render({"serviceMonitor": {"enabled": True}})
    monitor = only(objects, "ServiceMonitor")["spec"]
    wanted = monitor["selector"]["matchLabels"].items()
    (service,) = (
        o for o in objects if o["kind"] == "Service" and wanted <= o["metadata"]["labels"].items()
    )
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
    assert service["metadata"]["labels"][monitor["jobLabel"]] == "segreduce"


def test_the_longest_release_name_gives_valid_and_distinct_names():
    names = [(o["kind"], o["metadata"]["name"]) for o in render({}, release="r" * 53)]
    assert len(set(names)) == len(names)
    assert max(len(name) for _, name in names) <= 63


@pytest.mark.parametrize(
    ("values", "culprit"),
    [
        ({"backend": "auto"}, "backend"),
        ({"replica": 3}, "replica"),
        ({"gpu": {"count": 0}}, "count"),
        ({"tls": {"clientCaSecretName": "clients"}}, "needs tls.secretName"),
    ],
)
def test_bad_values_are_refused_by_name(values, culprit):
    done = helm("template", "test", values=values)
    assert done.returncode != 0
    assert culprit in done.stderr
