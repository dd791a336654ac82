"""grpc_client.py SCHEME ADDRESS ROOT: grpcio against the grpc example, in all four shapes of call."""

import queue
import sys
from pathlib import Path

import grpc


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def note(text: str) -> bytes:
    """A Note of echo.proto, in protobuf's encoding."""
    return b"\x0a" + varint(len(text)) + text.encode() if text else b""


def connect(scheme: str, address: str, root: str) -> grpc.Channel:
    options = [("grpc.enable_http_proxy", 0)]
    if scheme == "https":
        credentials = grpc.ssl_channel_credentials(Path(root).read_bytes())
        return grpc.secure_channel(address, credentials, options)
    return grpc.insecure_channel(f"unix:{address}" if scheme == "unix" else address, options)


def main(scheme: str, address: str, root: str) -> None:
    channel = connect(scheme, address, root)
    say = channel.unary_unary("/echo.Echo/Say")
    large = note("x" * 3_000_000)
    assert say(large) == large
    assert say.future(note("")).code() == grpc.StatusCode.INVALID_ARGUMENT
    calls = [say.future(note(str(number))) for number in range(150)]
    assert [call.result() for call in calls] == [note(str(number)) for number in range(150)]

    words = [str(number) for number in range(5000)]
    assert list(channel.unary_stream("/echo.Echo/Split")(note(" ".join(words)))) == list(map(note, words))
    length = channel.stream_unary("/echo.Echo/Count")(iter([note("x" * 10_000)] * 1000))
    assert length == b"\x08" + varint(10_000_000)

    outgoing: queue.Queue[bytes] = queue.Queue()
    chat = channel.stream_stream("/echo.Echo/Chat")(iter(outgoing.get, b""))
    for word in words:
        outgoing.put(note(word))
        assert next(chat) == note(word)
    outgoing.put(b"")
    assert list(chat) == [] and chat.code() == grpc.StatusCode.OK

    # Tools try this first, and wait for its answer before they end their stream.
    reflect = channel.stream_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
    assert reflect(iter(outgoing.get, b""), timeout=30).code() == grpc.StatusCode.UNIMPLEMENTED
    outgoing.put(b"")

    if scheme != "unix":
        assert b"127.0.0.1:" in channel.unary_unary("/echo.Echo/Locate")(b"")
    print("all answered")


main(*sys.argv[1:])
