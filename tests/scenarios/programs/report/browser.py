"""Headless Chromium, driven over a pair of pipes with the DevTools protocol."""

import base64
import json
import os
import select
import signal
import subprocess

from lab import PATIENCE

FLAGS = [
    "--headless",
    "--no-sandbox",  # which cannot start as root, or in most containers
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
]


class Browser:
    def __init__(self, folder):
        # Chromium reads descriptor 3 and writes 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
        self._process = subprocess.Popen(
            [*shell, "chromium", *FLAGS, f"--user-data-dir={folder}", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._unread, self._events, self._session = b"", [], {}
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self._call(f"{domain}.enable")
        self.resize(1200, 1200)

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], PATIENCE)[0], "Chromium is silent"
            more = self._process.stdout.read(1 << 16)
            assert more, "Chromium has ended, or is not installed"
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        self._events.append(json.loads(text))
        return self._events[-1]

    def _call(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while "id" not in (answer := self._receive()):
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def _seen(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **size)

    def open(self, path):
        self._events.clear()
        self._call("Page.navigate", url=path.as_uri())
        while not self._seen("Page.loadEventFired"):
            self._receive()

    def errors(self):
        """Exceptions, and whatever the page's security policy refused."""
        return self._seen("Runtime.exceptionThrown", "Log.entryAdded")

    def requests(self):
        return [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]

    def evaluate(self, code):
        answer = self._call(
            "Runtime.evaluate", expression=code, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        """Of the elements that are shown."""
        return self.evaluate(f"{self._shown(selector)}.map((one) => one.textContent)")

    def box(self, selector, text=""):
        """Of the first element with this text, once it is scrolled into view."""
        return self.evaluate(f"""{{
            const found = {self._shown(selector)}
                .find((one) => one.textContent.includes({json.dumps(text)}));
            found.scrollIntoView({{block: "nearest"}});
            found.getBoundingClientRect().toJSON();
        }}""")

    @staticmethod
    def _shown(selector):
        everything = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return f"{everything}.filter((one) => one.checkVisibility())"

    def _mouse(self, action, box, across, **more):
        x, y = box["x"] + box["width"] * across, box["y"] + box["height"] / 2
        self._call("Input.dispatchMouseEvent", type=action, x=x, y=y, **more)
        # Chromium runs input ahead of timers, and after a drag D3 drops clicks until one fires.
        self.evaluate("new Promise((done) => setTimeout(done))")

    def hover(self, selector, text="", across=0.5):
        self._mouse("mouseMoved", self.box(selector, text), across)

    def drag(self, selector, start, end, text=""):
        box = self.box(selector, text)
        self._mouse("mousePressed", box, start, button="left", clickCount=1)
        self._mouse("mouseMoved", box, end, button="left")
        self._mouse("mouseReleased", box, end, button="left", clickCount=1)

    def click(self, selector, text=""):
        self.drag(selector, 0.5, 0.5, text)

    def screenshot(self):
        return base64.b64decode(self._call("Page.captureScreenshot")["data"])

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
