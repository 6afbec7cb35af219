"""A real Chromium, driven through its DevTools protocol over a pipe. All tests share one."""

import atexit
import base64
import json
import os
import select
import subprocess
import tempfile
from functools import cache
from itertools import count
from pathlib import Path

from support import program

DESK, PHONE = (1280, 800), (390, 844)
_PATIENCE = 120  # seconds
_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-smooth-scrolling --remote-debugging-pipe"""
_KEY_CODES = {"Escape": 27, "Enter": 13, "ArrowLeft": 37, "ArrowRight": 39}


class Browser:
    """One tab. Its keys, clicks and wheel are real input, and a page's own policy stays on."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        flags = [*_FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND"]
        flags += [f"--user-data-dir={self._folder.name}/profile"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        # Chromium reads the protocol from descriptor 3, and writes it to 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", program("chromium")]
        self._process = subprocess.Popen(
            [*command, *flags], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self._numbers, self._unread, self._events, self._tab = count(1), b"", [], {}
        target = self.send("Target.createTarget", url="about:blank")
        self._tab = self.send("Target.attachToTarget", flatten=True, **target)
        self.send("Page.enable")
        self.send("Runtime.enable")

    def close(self):
        self._process.stdin.close()
        self._process.wait(_PATIENCE)
        self._process.stdout.close()
        self._folder.cleanup()

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _PATIENCE)[0], "Chromium hangs"
            more = self._process.stdout.read(1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        assert message.get("method") != "Runtime.exceptionThrown", message["params"]
        self._events.append(message.get("method"))
        return message

    def send(self, method, **params):
        sent = {"id": next(self._numbers), "method": method, "params": params, **self._tab}
        self._process.stdin.write(json.dumps(sent).encode() + b"\0")
        while (message := self._receive()).get("id") != sent["id"]:
            pass
        assert "error" not in message, message
        return message["result"]

    def open(self, html, size=DESK, dark=False):
        path = Path(self._folder.name, f"{next(self._numbers)}.html")
        path.write_text(html, "utf-8")
        self.resize(size, dark)
        self._events.clear()
        self.send("Page.navigate", url=path.as_uri())
        while "Page.loadEventFired" not in self._events:
            self._receive()
        return self

    def resize(self, size, dark=False):
        screen = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **screen)
        self.send("Emulation.setScrollbarsHidden", hidden=size == PHONE)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.send("Emulation.setEmulatedMedia", features=[scheme])

    def run(self, body):
        """Returns what a function with this body returns. `$` and `$$` find elements."""
        script = f"""(async () => {{
            const $ = s => document.querySelector(s), $$ = s => [...document.querySelectorAll(s)];
            const viewer = $(".viewer")?.viewer;
            {body}
        }})()"""
        found = self.send(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in found, found["exceptionDetails"]
        return found["result"].get("value")

    def get(self, expression):
        return self.run(f"return {expression}")

    def texts(self, selector):
        return self.get(f"$$({json.dumps(selector)}).map(one => one.innerText)")

    def settle(self):
        self.run("for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame)")

    def _point(self, selector, number):
        return self.run(f"""
            const element = $$({json.dumps(selector)}).at({number});
            element.scrollIntoView({{block: "nearest", inline: "nearest"}});
            const box = element.getClientRects()[0];
            return {{x: box.x + box.width / 2, y: box.y + box.height / 2}};""")

    def click(self, selector, number=0):
        point = self._point(selector, number)
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **point)

    def wheel(self, x, y, pixels):
        self.send("Input.dispatchMouseEvent", type="mouseWheel", x=x, y=y, deltaX=0, deltaY=pixels)
        self.settle()

    def press(self, key):
        typed = {"windowsVirtualKeyCode": _KEY_CODES[key]} if key in _KEY_CODES else {"text": key}
        self.send("Input.dispatchKeyEvent", type="keyDown", key=key, **typed)
        self.send("Input.dispatchKeyEvent", type="keyUp", key=key)

    def set(self, name, value):
        """Sets a control and leaves the focus on it, as a reader's choice does."""
        self.run(f"""
            const control = $("[name={name}]");
            control.focus();
            control.value = {json.dumps(value)};
            for (const kind of ["input", "change"]) control.dispatchEvent(new Event(kind));""")

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])


@cache
def _shared():
    browser = Browser()
    atexit.register(browser.close)
    return browser


def opened(html, size=DESK, dark=False):
    """Shows a page in the shared browser, in place of the last one."""
    return _shared().open(html, size, dark)
