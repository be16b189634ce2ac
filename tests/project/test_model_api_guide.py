"""The guide and the demo of an export through a model API, against examples/model_api.py."""

from harness import ROOT, built
from manual import run_examples
from servers.model_api import start_model_api


def test_the_guide_works_as_written(sandbox):
    address = start_model_api(sandbox)
    run_examples(sandbox, "docs/guides/model-api.md", replace={"http://localhost:8080": address})


def test_the_demo_is_killed_and_still_has_one_answer_for_each_row(sandbox):
    demo = sandbox.run(ROOT / "examples/demo_export.sh", built("weir"), 1)
    assert "Killed with" in demo.stdout and "Each of 100 rows has one answer" in demo.stdout
