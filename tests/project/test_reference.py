"""The reference page, the man page, the completion and the service files stay true."""

import sys

import pytest
import yaml
from harness import ROOT, built, free_port
from manual import examples, run_examples
from watch import Watched

SHARE = ROOT / "cli/share"


def test_the_generated_files_match_the_table_of_options(sandbox, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "tools"), *sys.path])
    import reference
    for path, text in reference.files(sandbox.run("weir", "help", "all").stdout).items():
        assert path.read_text() == text, f"run tools/reference.py {built('weir')}"


def test_the_examples_of_the_options_page_work(sandbox):
    sandbox.write("returns.jsonl", "{}\n")
    assert "returns" in run_examples(sandbox, "docs/options.md")[-1].stdout


def test_the_examples_of_the_operations_page_work(sandbox):
    *_, service, probe = run_examples(sandbox, "docs/operations.md", replace={"9090": free_port()})
    assert probe.stdout == "ok\n"
    service.stop()


def test_the_man_page_renders_without_a_warning(sandbox):
    page = sandbox.run("man", "--warnings=all", "-l", SHARE / "weir.1")
    assert page.stderr == "" and "--max-in-flight N|auto" in page.stdout


@pytest.mark.parametrize("line, offered", [
    ("weir s", ["status", "set", "split"]),
    ("weir set k", ["key-rate"]),
    ("weir waiting d", ["drop"]),
    ("weir dead ", ["list", "summary", "retry", "drop"]),
    ("weir run --max-message-", ["--max-message-size"]),
    ("weir run --order ", ["none", "key", "all"]),
    ("weir run --overflow = d", ["defer"]),
    ("weir dead drop --al", ["--allow-address", "--all"]),
    ("weir run --al", ["--allow-address"]),
    ("weir run we", []),
])
def test_bash_completes_commands_flags_and_choices(sandbox, line, offered):
    script = f"""source {SHARE}/weir.bash
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _weir weir "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}" """
    assert sandbox.run("bash", "-c", script, "bash", *line.split(" ")).stdout.split() == offered


def test_systemd_accepts_the_unit(sandbox):
    unit = (SHARE / "weir.service").read_text().replace("/usr/bin/weir", str(built("weir")))
    path = sandbox.write("weir.service", unit)
    verdict = sandbox.run("systemd-analyze", "verify", "--man=no", path)
    assert "weir.service" not in verdict.stdout + verdict.stderr


def test_the_kubernetes_sidecar_runs_and_answers_its_probes(sandbox, sqs, receiver):
    manifest = yaml.safe_load(examples("docs/operations.md", "Kubernetes")[0].text)
    sidecar = manifest["spec"]["template"]["spec"]["containers"][1]
    env = {entry["name"]: entry["value"].replace("127.0.0.1:8080", receiver.address)
           for entry in sidecar["env"]}
    sqs.queue("orders").send("one")
    assert sidecar["command"] == ["weir", "run"]
    weir = Watched(sandbox, env=env)
    weir.wait_until(lambda status: status["acked"] == 1)
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert weir.request(sidecar[probe]["httpGet"]["path"]).status == 200
