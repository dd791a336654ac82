"""aioquic's client against async_service.

Usage: client.py PORT ROOT_CERTIFICATE
"""

import asyncio
import sys
from dataclasses import dataclass, field
from typing import Any

from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3Connection
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import QuicEvent


@dataclass
class Response:
    status: bytes = b""
    body: bytearray = field(default_factory=bytearray)
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Client(QuicConnectionProtocol):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.http = H3Connection(self._quic)
        self.responses: dict[int, Response] = {}

    def quic_event_received(self, event: QuicEvent) -> None:
        for part in self.http.handle_event(event):
            assert isinstance(part, (HeadersReceived, DataReceived)), part
            response = self.responses[part.stream_id]
            if isinstance(part, HeadersReceived):
                response.status = dict(part.headers)[b":status"]
            else:
                response.body += part.data
            if part.stream_ended:
                response.ended.set()

    async def ask(self, path: str, body: bytes = b"") -> bytearray:
        stream = self._quic.get_next_available_stream_id()
        response = self.responses[stream] = Response()
        head = {":method": "POST" if body else "GET", ":scheme": "https", ":authority": "localhost", ":path": path}
        self.http.send_headers(stream, [(name.encode(), value.encode()) for name, value in head.items()], not body)
        if body:
            self.http.send_data(stream, body, end_stream=True)
        self.transmit()
        await response.ended.wait()
        assert response.status == b"200", (path, response.status)
        return response.body


async def main(port: str, root: str) -> None:
    configuration = QuicConfiguration(alpn_protocols=["h3"], server_name="localhost", cafile=root)
    async with connect("127.0.0.1", int(port), configuration=configuration, create_protocol=Client) as client:
        assert isinstance(client, Client)
        assert await client.ask("/count", bytes(3_000_000)) == b"3000000"
        client.change_connection_id()
        assert len(await client.ask("/stream/3000000")) == 3_000_000
        await asyncio.gather(*(client.ask("/sleep/50") for _ in range(150)))
    print("all answered")


asyncio.run(main(*sys.argv[1:]))
