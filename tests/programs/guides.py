"""Runs the Python pages with the package that is installed: guides.py FOLDER"""

import os
import sys
from pathlib import Path

from harness import Sandbox
from manual import run_examples
from servers.model_api import start_model_api
from servers.sqs import ScriptedSqs, client_env

sandbox = Sandbox(Path(sys.argv[1]))
sandbox.env["PATH"] = os.environ["PATH"]
try:
    run_examples(sandbox, "docs/python.md")
    run_examples(sandbox, "docs/guides/python-csv.md",
                 replace={"http://localhost:8080": start_model_api(sandbox)})
    with ScriptedSqs() as sqs:
        sandbox.env.update(client_env(sqs.url))
        sqs.queue("orders").send('{"id": 1, "address": "1 Quay St"}', '{"id": 2}')
        worker = run_examples(sandbox, "docs/guides/python-worker.md")[-1]
        assert "1 shipped" in worker.stop().stdout
finally:
    sandbox.close()
