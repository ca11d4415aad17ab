"""Debian's Firefox over WebDriver BiDi, with the few methods of Playwright's page that we use.

Playwright drives only its own build of Firefox.
"""

import base64
import json
import re
import subprocess
import time
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

_PREFERENCES = {
    "network.dns.disabled": True,  # the tests use 127.0.0.1 alone
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
    "dom.ipc.processPrelaunch.enabled": False,
}
_KEYS = {"Escape": "\ue00c", "Shift": "\ue008"}
_PATIENCE = 30  # seconds


@contextmanager
def launch(program, profile):
    from websockets.sync.client import connect

    preferences = _PREFERENCES | {"browser.download.dir": str(profile)}
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in preferences.items())
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--offline", "--no-remote", "--profile", profile]
    command += ["--remote-debugging-port", "0"]
    with (
        (profile / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as own,
    ):
        try:
            listening = re.compile(r"listening on (ws://127\.0\.0\.1:\d+)")
            address = _until(lambda: listening.search((profile / "log").read_text()), "Firefox")[1]
            with connect(f"{address}/session", max_size=None, proxy=None) as socket:
                yield Firefox(socket)
        finally:
            own.terminate()


def _until(found, what):
    deadline = time.monotonic() + _PATIENCE
    while not (result := found()):
        assert time.monotonic() < deadline, f"Waited in vain for {what}"
        time.sleep(0.03)
    return result


class Firefox:
    def __init__(self, socket):
        self._socket, self._numbers, self.faults = socket, count(), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])

    def send(self, method, **params):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv(2 * _PATIENCE))).get("id") != number:
            if reply.get("params", {}).get("level") == "error":
                self.faults.append(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]

    @contextmanager
    def tab(self, viewport):
        """With storage of its own."""
        user = self.send("browser.createUserContext")["userContext"]
        context = self.send("browsingContext.create", type="tab", userContext=user)["context"]
        self.send("browsingContext.setViewport", context=context, viewport=viewport)
        self.faults = []
        yield Tab(self, context)
        self.send("browser.removeUserContext", userContext=user)


class Tab:
    def __init__(self, firefox, context):
        self._firefox, self._context, self.faults = firefox, context, firefox.faults
        self.keyboard = SimpleNamespace(press=self._press)
        self.mouse = SimpleNamespace(move=self._move)

    def _send(self, method, **params):
        return self._firefox.send(method, context=self._context, **params)

    def goto(self, url):
        self._send("browsingContext.navigate", url=url, wait="complete")

    def reload(self):
        self._send("browsingContext.reload", wait="complete")

    def evaluate(self, expression):
        reply = self._firefox.send(
            "script.evaluate",
            expression=f"JSON.stringify(({expression}) ?? null)",
            target={"context": self._context},
            awaitPromise=False,
        )
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def wait_for_function(self, function):
        _until(lambda: self.evaluate(f"({function})()"), function)

    def wait_for_selector(self, selector):
        self.wait_for_function(
            f"() => document.querySelector({json.dumps(selector)})?.checkVisibility()"
        )

    def inner_text(self, selector):
        return self.evaluate(f"document.querySelector({json.dumps(selector)}).innerText")

    def click(self, selector):
        self.wait_for_selector(selector)
        self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")

    def screenshot(self):
        return base64.b64decode(self._send("browsingContext.captureScreenshot")["data"])

    def _press(self, keys):
        values = [_KEYS.get(key, key.removeprefix("Digit")) for key in re.split(r"\+(?=.)", keys)]
        actions = [{"type": "keyDown", "value": value} for value in values]
        actions += [{"type": "keyUp", "value": value} for value in reversed(values)]
        self._send(
            "input.performActions", actions=[{"type": "key", "id": "keys", "actions": actions}]
        )

    def _move(self, x, y):
        move = {"type": "pointerMove", "x": round(x), "y": round(y)}
        self._send(
            "input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": [move]}]
        )
