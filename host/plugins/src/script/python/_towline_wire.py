"""The worker's side of the channel to the node, and the items that travel on it."""

from __future__ import annotations

import os
import struct
from typing import Iterator

TEXT, BYTES, JSON = 5, 6, 10
DESCRIBE, OPEN, EVENT, OPEN_DESTINATION, SEND, OPEN_SOURCE, POLL, ACKNOWLEDGE, CLOSE = range(16, 25)
HEADER, ERROR, STACK, DESTINATION, SOURCE, CONFIRMED, POSITION = 32, 34, 36, 37, 38, 39, 40
EXCEPTION = 67

CHUNK_BYTES = 1 << 20
OUT_OF_MEMORY_CODE = 112
MAX_FRAMES = 8
# Each turn's bytes start here in the shared file.
START = 2048

ITEM = struct.Struct("<BII")
LENGTH = struct.Struct("<I")


class Channel:
    """The bytes go through a file in memory, and the socket only says how many there are."""

    def __init__(self) -> None:
        self._socket = os.dup(0)
        self._file = os.dup(1)
        self._at = START
        # A script that uses its standard streams must not touch either.
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def receive(self) -> bytes:
        """Waits for the next request, and ends the process if the node has gone."""
        size = os.read(self._socket, 8)
        if not size:
            os._exit(0)
        self._at = START
        return os.pread(self._file, int.from_bytes(size, "little"), START)

    def send(self, chunk: bytes | bytearray) -> None:
        """Sends some replies, each after its length."""
        self._at += os.pwrite(self._file, chunk, self._at)
        os.write(self._socket, len(chunk).to_bytes(8, "little"))

    def reply(self, items: bytes) -> None:
        self.send(LENGTH.pack(len(items)) + items)


def item(kind: int, data: bytes = b"", name: bytes = b"") -> bytes:
    return ITEM.pack(kind, len(name), len(data)) + name + data


def items(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """The kind, the name and the data of each item."""
    at, end, unpack = 0, len(data), ITEM.unpack_from
    while at < end:
        kind, name_size, size = unpack(data, at)
        name_at = at + 9
        data_at = name_at + name_size
        at = data_at + size
        yield kind, data[name_at:data_at], data[data_at:at]


def failure(kind: int, error: BaseException, is_deliberate: bool, name: bytes = b"", hint: str = "") -> bytes:
    """The items that report an exception. The process ends if memory has run out."""
    message, stack = explain(error, is_deliberate)
    return item(STACK, stack.encode(errors="replace")) + item(kind, (message + hint).encode(errors="replace"), name)


def explain(error: BaseException, is_deliberate: bool = False) -> tuple[str, str]:
    """An exception's message and stack. A deliberate one speaks for itself, without its class's name."""
    if isinstance(error, MemoryError):
        os._exit(OUT_OF_MEMORY_CODE)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return f"{type(error).__name__}: {error.msg}", f"at {error.filename}:{error.lineno}"
    message = str(error)
    if not (is_deliberate and message):
        message = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return message, ", ".join(_frames(error)[:MAX_FRAMES])


def _frames(error: BaseException) -> list[str]:
    """Innermost first: the place in a library where it was raised, and then the script's own functions."""
    own: list[str] = []
    library: list[str] = []
    trace = error.__traceback__
    while trace:
        code = trace.tb_frame.f_code
        if trace.tb_frame.f_globals.get("__name__") == "__plugin__":
            own.append(f"at {code.co_name} ({code.co_filename}:{trace.tb_lineno})")
            library = []
        elif own and not code.co_filename.startswith("<"):
            file = "/".join(code.co_filename.split("/")[-2:])
            library = [f"at {code.co_name} ({file}:{trace.tb_lineno})"]
        trace = trace.tb_next
    return library + own[::-1]
