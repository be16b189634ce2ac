"""The alert rules and the autoscaler's query, as Prometheus evaluates them."""

import re

import yaml
from harness import ROOT
from manual import examples

RULES = ROOT / "cli/share/alerts.yml"


def test_the_alerts_fire_when_they_should_and_are_those_of_the_manual(sandbox):
    sandbox.run("promtool", "test", "rules", ROOT / "tests/project/alert_cases.yml")
    manual = (ROOT / "docs/monitoring.md").read_text()
    rules = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
    assert [rule["alert"] for rule in rules] == re.findall(r"^\| `(Weir\w+)`", manual, re.M)
    metrics = set(re.findall(r"weir_\w+", RULES.read_text()))
    assert metrics <= set(re.findall(r"`(weir_\w+)`", manual))


def test_the_autoscaler_grows_a_fleet_only_while_that_helps(sandbox):
    scaled = yaml.safe_load(examples("docs/monitoring.md", "Autoscaling")[0].text)
    trigger = scaled["spec"]["triggers"][0]["metadata"]

    def three_replicas(saturation, running, wanted):
        values = {"saturation": saturation, "running_deliveries": running, "concurrency_limit": 10}
        return {
            "interval": "30s",
            "input_series": [{"series": f'weir_{name}{{consumer="{consumer}",pod="{pod}"}}',
                              "values": f"{value}+0x10"} for name, value in values.items()
                             for pod in range(3) for consumer in ("sqs:orders", "other")],
            "promql_expr_test": [{"expr": f"ceil({trigger['query']} / {trigger['threshold']})",
                                  "eval_time": "5m", "exp_samples": [{"value": wanted}]}]}

    cases = [three_replicas(1, 10, wanted=6), three_replicas(0, 9, wanted=3),
             three_replicas(0, 1, wanted=1)]
    sandbox.run("promtool", "test", "rules", sandbox.write("t.yml", yaml.dump({"tests": cases})))
