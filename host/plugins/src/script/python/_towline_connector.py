"""Runs a script's `Destination` or `Source`."""

from __future__ import annotations

import json
from types import CoroutineType, GeneratorType, ModuleType
from typing import Any

import _towline_json
import _towline_wire as wire
import towline

OUTCOMES = {
    towline.Refused: b"refused",
    towline.NotNow: b"not_now",
    towline.Misconfigured: b"misconfigured",
    towline.LinkDown: b"link_down",
}


class Connector:
    def __init__(self, channel: wire.Channel, script: ModuleType) -> None:
        self._channel = channel
        self._script = script
        self._connection: Any = None

    def answer(self, kind: int, data: bytes) -> None:
        messages: list[towline.Message] = []
        try:
            reply = self._call(kind, data, messages)
        except BaseException as error:
            outcome = next((name for each, name in OUTCOMES.items() if isinstance(error, each)), b"")
            confirmed = wire.item(wire.CONFIRMED, bytes([message._is_confirmed for message in messages]))
            reply = confirmed + wire.failure(wire.ERROR, error, bool(outcome), outcome)
        self._channel.reply(reply)

    def _call(self, kind: int, data: bytes, messages: list[towline.Message]) -> bytes:
        if kind == wire.SEND:
            read_messages(data, messages)
            check_finished("send", self._connection.send(list(messages)))
        elif kind == wire.POLL:
            return polled_items(self._connection.poll())
        elif kind == wire.ACKNOWLEDGE:
            check_finished("acknowledge", self._connection.acknowledge(json.loads(data)))
        elif kind == wire.CLOSE:
            if hasattr(self._connection, "close"):
                self._connection.close()
        else:
            connect = self._script.Source if kind == wire.OPEN_SOURCE else self._script.Destination
            self._connection = connect(*[json.loads(value) for _, _, value in wire.items(data)])
        return b""


def read_messages(data: bytes, messages: list[towline.Message]) -> None:
    headers: dict[str, str] = {}
    for kind, name, value in wire.items(data):
        if kind == wire.HEADER:
            headers[name.decode()] = value.decode()
        else:
            messages.append(towline.Message(name.decode(), value, headers))
            headers = {}


def check_finished(method: str, result: object) -> None:
    """Returning confirms the work, so a method must not return before it has started, or to say that it failed."""
    if isinstance(result, (CoroutineType, GeneratorType)) or hasattr(result, "__anext__"):
        raise towline.Misconfigured(f"`{method}` must do its work before it returns, so it cannot be `async` or use `yield`")
    if result is False:
        raise TypeError(f"`{method}` gave False; to report a failure, raise an exception")


def polled_items(polled: object) -> bytes:
    if not (isinstance(polled, tuple) and len(polled) == 2) or isinstance(polled[0], (dict, str, bytes, type(None))):
        raise towline.Misconfigured("`poll` must return a list of events and a position, such as `[], None`")
    events, position = polled
    return b"".join([event_item(event) for event in events]) + wire.item(wire.POSITION, _towline_json.payload(position))


def event_item(event: object) -> bytes:
    if isinstance(event, dict):
        return wire.item(wire.JSON, _towline_json.event(event))
    if isinstance(event, str):
        return wire.item(wire.TEXT, event.encode())
    if isinstance(event, (bytes, bytearray, memoryview)):
        return wire.item(wire.BYTES, bytes(event))
    raise towline.Misconfigured(f"`poll` gave an event of type {type(event).__name__}, and an event is a dict, a str or bytes")
