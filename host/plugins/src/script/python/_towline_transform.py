"""Runs a transform or a decoder on batches of events."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Iterator
from time import monotonic
from typing import Any, Callable

import _towline_json
import _towline_wire as wire
import towline

# Replies are held back for about this many seconds, so that silence means that one event is taking its time.
FLUSH_INTERVAL = 0.01
# A reply's length, and the start of its only item.
ONE_ITEM = struct.Struct("<IBII")
TAKES_ANY_ARGUMENTS = 0x04


class Transform:
    def __init__(self, channel: wire.Channel, function: Callable[..., object], config: bytes) -> None:
        self._channel = channel
        self._context = towline.Context(pickle.loads(config))
        code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
        takes_one = code and code.co_argcount == 1 and not code.co_flags & TAKES_ANY_ARGUMENTS
        self._function: Callable[..., object] = (lambda event, _: function(event)) if takes_one else function

    def answer(self, _kind: int, batch: bytes) -> None:
        function, context, start_item = self._function, self._context, ONE_ITEM.pack
        replies = bytearray()
        due = monotonic() + FLUSH_INTERVAL
        for event in pickle.loads(batch):
            context._event = event
            fields = event[0]
            try:
                result = function(event[1] if fields is None else fields, context)
                if type(result) is str:
                    data = result.encode()
                    replies += start_item(len(data) + 9, wire.TEXT, 0, len(data))
                else:
                    data = items_of(result, is_decoder=fields is None)
                    replies += wire.LENGTH.pack(len(data))
            except BaseException as error:
                data = failure(error, fields)
                replies += wire.LENGTH.pack(len(data))
            replies += data
            if monotonic() > due or len(replies) >= wire.CHUNK_BYTES:
                self._channel.send(replies)
                replies.clear()
                due = monotonic() + FLUSH_INTERVAL
        if replies:
            self._channel.send(replies)


def failure(error: BaseException, fields: dict[str, Any] | None) -> bytes:
    """A `ValueError` says that the event is bad. Most other exceptions say that the script is."""
    is_deliberate = type(error) in (ValueError, Exception, towline.Refused)
    blames_event = is_deliberate or isinstance(error, (ValueError, towline.Refused))
    hint = f" (the map's inputs are: {', '.join(fields) or 'none'})" if type(error) is KeyError and fields is not None else ""
    return wire.failure(wire.ERROR if blames_event else wire.EXCEPTION, error, is_deliberate, hint=hint)


def items_of(result: object, is_decoder: bool) -> bytes:
    if isinstance(result, (dict, str, bytes)):
        return body_item(result, is_decoder)
    if result is None:
        return b""
    if isinstance(result, towline.Payload):
        headers = [wire.item(wire.HEADER, value.encode(), name.encode()) for name, value in result.headers.items()]
        return b"".join(headers) + body_item(result.body, is_decoder)
    if isinstance(result, (list, tuple, Iterator)):
        return b"".join([items_of(each, is_decoder) for each in result])
    return body_item(result, is_decoder)


def body_item(body: Any, is_decoder: bool) -> bytes:
    if isinstance(body, (dict, list)):
        return wire.item(wire.JSON, _towline_json.event(body) if is_decoder else _towline_json.payload(body))
    if isinstance(body, str):
        return wire.item(wire.TEXT, body.encode())
    if isinstance(body, (bytes, bytearray, memoryview)):
        return wire.item(wire.BYTES, bytes(body))
    raise TypeError(f"it gave a value of type {type(body).__name__}, and a payload is a str, bytes or a dict")
