"""The stand-in for a model API that the guide and the demo use."""

from harness import ROOT


def start_model_api(sandbox):
    """Returns its URL."""
    api = sandbox.start(ROOT / "examples/model_api.py", "--port", 0)
    return api.wait_for_output(r"^(http://\S+)\n")[1]
