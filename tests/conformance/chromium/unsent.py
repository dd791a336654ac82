"""Counts the requests that Chromium has failed by itself, without sending them.

It does that to a request for which it has just chosen an HTTP/2 or HTTP/3 connection when a GOAWAY
arrives there. No server can prevent it.

Usage: unsent.py NET_LOG
"""

import json
import sys
from pathlib import Path

ERR_FAILED = -2
ERR_CONNECTION_CLOSED = -100


def main(path: str) -> None:
    # The log has one event in a line, and lacks its end if the browser was stopped.
    first, *lines = Path(path).read_text().splitlines()
    types: dict[str, int] = json.loads(first.rstrip(",") + "}")["constants"]["logEventTypes"]
    events = [json.loads(line.rstrip(",]")) for line in lines if line.endswith(("},", "}],")) and line[0] == "{"]

    def requests(name: str, error: int | None = None) -> set[int]:
        named = (event for event in events if event["type"] == types[name])
        return {event["source"]["id"] for event in named if event.get("params", {}).get("net_error") == error}

    failed = requests("URL_REQUEST_START_JOB", ERR_FAILED) & requests("HTTP_STREAM_REQUEST_BOUND_TO_JOB")

    # Over HTTP/3 the error is that of a closed connection, so this makes sure that it was still open.
    closed = requests("URL_REQUEST_START_JOB", ERR_CONNECTION_CLOSED)
    going_away: set[int] = set()
    for event in events:
        source = event["source"]["id"]
        if event["type"] == types["HTTP3_GOAWAY_RECEIVED"]:
            going_away.add(source)
        elif event["type"] == types["QUIC_SESSION_CLOSED"]:
            going_away.discard(source)
        elif event["type"] == types["HTTP_STREAM_REQUEST_BOUND_TO_QUIC_SESSION"]:
            if source in closed and event["params"]["source_dependency"]["id"] in going_away:
                failed.add(source)
    print(len(failed - requests("HTTP_TRANSACTION_SEND_REQUEST")))


main(*sys.argv[1:])
