"""A headless Chromium with one tab, driven through the DevTools protocol on a pipe.

With SCREENSHOTS set to a folder, `capture` saves pictures there.
"""

import base64
import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

from harness import wait_until

DESKTOP, PHONE = 1280, 375


class Browser:
    def __init__(self, sandbox):
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        assert program, "chromium is not on PATH"
        self.process = sandbox.start(
            "sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", program, "--headless",
            "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
            "--disable-component-update", "--disable-sync", "--remote-debugging-pipe",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={sandbox.path / 'browser'}", *["--no-sandbox"] * (os.geteuid() == 0),
            "about:blank", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.errors = []  # that the page's script threw
        self._numbers = itertools.count(1)
        self._unread = b""
        self._session = {}
        tab = wait_until(lambda: [target for target in self.call("Target.getTargets")["targetInfos"]
                                  if target["type"] == "page"], "a tab")[0]
        self._session = self.call("Target.attachToTarget", targetId=tab["targetId"], flatten=True)
        self.call("Runtime.enable")
        self.resize(DESKTOP)

    def _read(self):
        while b"\0" not in self._unread:
            more = self.process.popen.stdout.read1()
            assert more, f"the browser ended\n{self.process}"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def call(self, method, **params):
        request = {"id": next(self._numbers), "method": method, "params": params, **self._session}
        self.process.popen.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.popen.stdin.flush()
        while (message := self._read()).get("id") != request["id"]:
            if message.get("method") == "Runtime.exceptionThrown":
                self.errors.append(message["params"])
        assert "error" not in message, message
        return message["result"]

    def open(self, url):
        self.call("Page.navigate", url=url)
        wait_until(lambda: self.evaluate("location.href") == url, "the page")

    def resize(self, width, height=800):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)

    def evaluate(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def text(self, selector):
        """What a reader sees in the elements that match, with single spaces."""
        return " ".join(self.evaluate(f"""[...document.querySelectorAll({json.dumps(selector)})]
            .filter((node) => node.checkVisibility()).map((node) => node.innerText).join(" ")
            """).split())

    def capture(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            width, height = self.evaluate("[innerWidth, document.body.scrollHeight]")
            shot = self.call("Page.captureScreenshot", captureBeyondViewport=True,
                             clip={"x": 0, "y": 0, "width": width, "height": height, "scale": 1})
            Path(folder, f"{name}.png").write_bytes(base64.b64decode(shot["data"]))

    def close(self):
        self._session = {}
        self.call("Browser.close")
        self.process.wait(None)
