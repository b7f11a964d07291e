"""A minimal client for headless Chromium, which speaks the DevTools protocol over two pipes."""

import base64
import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.helpers.servers import wait_until

CHROMIUM_PATH = shutil.which("chromium")
# Width, height and CSS media type. `print` is the area of an A4 page within its margins.
VIEWPORTS = {
    "wide": (1280, 800, "screen"),
    "narrow": (390, 800, "screen"),
    "print": (718, 1047, "print"),
}
# Text that a page must escape.
MARKUP = '<img src=x onerror="document.title=1"> <b>정말</b> <script>document.title=1</script> '
needs_chromium = pytest.mark.skipif(not CHROMIUM_PATH, reason="Chromium is not installed")
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
CHROMIUM_FLAGS = [
    "--headless",
    # Chromium refuses to run as root within its sandbox.
    *(["--no-sandbox"] if IS_ROOT else []),
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]


class BrowserTab:
    """A new tab in the Chromium `process`, which records network, log and runtime events."""

    def __init__(self, process):
        self.process = process
        self.events = []
        self.session = {}
        self.read_buffer = b""
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Network", "Log", "Runtime"):
            self.send(f"{domain}.enable")

    def send(self, method, **params):
        """Call the DevTools `method` with `params`, and return its result."""
        request = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (message := self._receive_message()):
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _receive_message(self):
        while b"\0" not in self.read_buffer:
            chunk = self.process.stdout.read1()
            assert chunk, "Chromium closed its pipe"
            self.read_buffer += chunk
        message, _, self.read_buffer = self.read_buffer.partition(b"\0")
        return json.loads(message)

    def evaluate_script(self, script):
        """Return the value of the JavaScript expression `script`."""
        response = self.send("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in response, response
        return response["result"].get("value")

    def open(self, url):
        """Clear the recorded events, navigate to `url`, and wait until it has loaded."""
        self.events.clear()
        self.send("Page.navigate", url=url)
        script = "location.href + document.readyState"
        wait_until(lambda: self.evaluate_script(script) == f"{url}complete")

    def set_viewport(self, name):
        """Emulate the size and the media type of `VIEWPORTS[name]`."""
        width, height, media = VIEWPORTS[name]
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **metrics)
        self.send("Emulation.setEmulatedMedia", media=media)

    def set_language(self, languages):
        """Emulate a browser whose preferred `languages` are a list such as `ko-KR,en`."""
        self.send("Emulation.setUserAgentOverride", userAgent="test", acceptLanguage=languages)

    def get_visible_texts(self, selector):
        """Return the text of each visible element that matches the CSS `selector`."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate_script(
            f"{elements}.filter((e) => e.checkVisibility()).map((e) => e.innerText)"
        )

    def find_rendering_faults(self, screenshot_name):
        """Return the faults that `page_faults.js` detects.

        If `MALTU_SCREENSHOTS` names a directory, also save `screenshot_name`.png there.
        """
        screenshot_directory = os.environ.get("MALTU_SCREENSHOTS")
        if screenshot_directory:
            screenshot = self.send("Page.captureScreenshot", captureBeyondViewport=True)
            path = Path(screenshot_directory, f"{screenshot_name}.png")
            path.write_bytes(base64.b64decode(screenshot["data"]))
        script = Path(__file__).with_name("page_faults.js").read_text(encoding="utf-8")
        return self.evaluate_script(script)

    def get_events(self, method):
        """Return the parameters of each recorded event of the type `method`."""
        return [event["params"] for event in self.events if event["method"] == method]


def assert_report_is_readable(tab, report_path, screenshot_name):
    """Assert that a report has no rendering faults in any language or viewport, and works offline.

    Afterwards, `tab` shows the English version in the wide viewport.
    """
    tab.open(report_path.as_uri())
    for language in ("ko", "en"):
        tab.evaluate_script(f"document.getElementById('in-{language}').click()")
        for viewport in reversed(VIEWPORTS):
            tab.set_viewport(viewport)
            assert len(tab.get_visible_texts("main")) == 1
            faults = tab.find_rendering_faults(f"{screenshot_name}-{language}-{viewport}")
            assert not faults, (language, viewport)
    requests = tab.get_events("Network.requestWillBeSent")
    assert {event["request"]["url"] for event in requests} == {report_path.as_uri()}
    assert not tab.get_events("Log.entryAdded")


@contextmanager
def launch_chromium(profile_directory):
    """Start Chromium with its profile in `profile_directory`, and yield a `BrowserTab`."""
    # Chromium reads from file descriptor 3 and writes to 4.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    command = [*shell, CHROMIUM_PATH, *CHROMIUM_FLAGS, f"--user-data-dir={profile_directory}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield BrowserTab(process)
        finally:
            process.terminate()
