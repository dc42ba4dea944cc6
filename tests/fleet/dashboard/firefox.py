"""Debian's Firefox, driven by WebDriver BiDi. Playwright needs a build of its own."""

import contextlib
import itertools
import json
import subprocess

from websockets.sync.client import connect

from tests.support.needs import need_program
from tests.support.waiting import PATIENCE, wait_for


class Firefox:
    def __init__(self, socket):
        self._socket, self._ids, self.errors = socket, itertools.count(), []
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._tab = self._send("browsingContext.create", type="tab")["context"]

    def _send(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(PATIENCE))).get("id") != number:
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def visit(self, url, viewport):
        self._send("browsingContext.setViewport", context=self._tab, viewport=viewport)
        self._send("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def evaluate(self, script):
        options = {"target": {"context": self._tab}, "awaitPromise": False}
        found = self._send("script.evaluate", expression=f"JSON.stringify({script})", **options)
        assert found["type"] == "success", found
        return json.loads(found["result"].get("value", "null"))

    def wait_for_text(self, selector, text):
        script = f"document.querySelector({selector!r})?.innerText ?? ''"
        wait_for(lambda: text in self.evaluate(script), explain=lambda: self.evaluate(script))

    def drag(self, selector, *points):
        """Press at the first point, in fractions of the element, and let go at the last."""
        element = f"document.querySelector({selector!r})"
        wait_for(lambda: self.evaluate(f"{element}?.checkVisibility() && !{element}.disabled"))
        self.evaluate(f"{element}.scrollIntoView({{block: 'center'}})")
        box = self.evaluate(f"{element}.getBoundingClientRect()")
        first, *rest = (
            {
                "type": "pointerMove",
                "x": round(box["x"] + x * box["width"]),
                "y": round(box["y"] + y * box["height"]),
            }
            for x, y in points
        )
        down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        self._act("pointer", [first, down, *rest, up])

    def click(self, selector):
        self.drag(selector, (0.5, 0.5))

    def type(self, keys):
        self._act("key", [{"type": way, "value": k} for k in keys for way in ("keyDown", "keyUp")])

    def _act(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self._send("input.performActions", context=self._tab, actions=[source])


@contextlib.contextmanager
def firefox(profile):
    """Fails the test if a script fails. With no DNS, it reaches only loopback."""
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);')
    flags = ["--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen([need_program("firefox-esr"), *flags]) as process:
        try:
            server = profile / "WebDriverBiDiServer.json"
            port = json.loads(wait_for(lambda: server.exists() and server.read_text()))["ws_port"]
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None) as socket:
                yield (browser := Firefox(socket))
            assert not browser.errors
        finally:
            process.terminate()
