"""Opens a page in Chromium, runs the script on standard input there, and prints what that gives.

Usage: browse.py URL PROFILE_FOLDER [FLAG...]
"""

import json
import os
import subprocess
import sys
import time
from typing import Any

FLAGS = """--headless --disable-gpu --no-first-run --disable-background-networking
--disable-component-update --disable-sync --ignore-certificate-errors --remote-debugging-pipe""".split()
# Chromium looks up its maker's hosts even without background networking.
# QUIC tries only the first address of a name, which for localhost would be ::1.
ONLY_LOOPBACK = ["--no-proxy-server", "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def main(url: str, profile: str, *more: str) -> None:
    sandbox = ["--no-sandbox"] if os.getuid() == 0 else []
    quic = [] if "--enable-quic" in more else ["--disable-quic"]
    flags = [*FLAGS, *ONLY_LOOPBACK, *sandbox, *quic, f"--user-data-dir={profile}", *more]
    # The DevTools protocol runs over descriptors 3 and 4, as JSON that ends with a NUL.
    command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as browser:
        requests, replies = browser.stdin, browser.stdout
        assert requests and replies

        def call(method: str, params: dict[str, Any], **session: str) -> Any:
            requests.write(json.dumps({"id": 1, "method": method, "params": params, **session}).encode() + b"\0")
            while True:
                reply = json.loads(b"".join(iter(lambda: replies.read(1) or b"\0", b"\0")))
                if "id" in reply:
                    return reply["result"]

        try:
            target = call("Target.createTarget", {"url": "about:blank"})
            session = call("Target.attachToTarget", {**target, "flatten": True})
            call("Page.navigate", {"url": url}, **session)
            is_loaded = {"expression": "location.protocol != 'about:' && document.readyState == 'complete'"}
            give_up = time.monotonic() + 120
            while not call("Runtime.evaluate", is_loaded, **session)["result"].get("value"):
                assert time.monotonic() < give_up, "the page does not load"
                time.sleep(0.2)
            result = call("Runtime.evaluate", {"expression": sys.stdin.read(), "awaitPromise": True}, **session)
            print(result["result"].get("value", result))
        finally:
            browser.terminate()


main(*sys.argv[1:])
