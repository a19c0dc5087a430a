"""Loads a script, and answers the node's requests until it goes away."""

from __future__ import annotations

import faulthandler
import sys
from types import FunctionType, ModuleType
from typing import Callable

import _towline_wire as wire


def serve(name: str, source: bytes, fixed_time: int | None) -> None:
    channel = wire.Channel()
    faulthandler.enable(all_threads=False)
    if fixed_time is not None:
        import _towline_fixed

        _towline_fixed.install(fixed_time)
    script = sys.modules["__plugin__"] = ModuleType("__plugin__")
    try:
        exec(compile(source, name, "exec", dont_inherit=True), vars(script))
    except BaseException as error:
        message, stack = wire.explain(error)
        if isinstance(error, ModuleNotFoundError):
            message += f" in {sys.executable}; install it there, or name another interpreter in `python`"
        channel.reply("; ".join(filter(None, [message, stack])).encode(errors="replace"))
        channel.receive()
        return
    channel.reply(b"")

    answer: Callable[[int, bytes], None] | None = None
    while True:
        kind, function, data = next(wire.items(channel.receive()))
        if kind == wire.DESCRIBE:
            channel.reply(describe(script))
        elif kind == wire.OPEN:
            from _towline_transform import Transform

            answer = Transform(channel, getattr(script, function.decode()), data).answer
            channel.reply(b"")
        else:
            if answer is None:
                from _towline_connector import Connector

                answer = Connector(channel, script).answer
            answer(kind, data)


def describe(script: ModuleType) -> bytes:
    """A transform is a public function of the script's own, or one that its `__all__` names."""
    members = vars(script)
    if "__all__" in members:
        names = [name for name in members["__all__"] if callable(members.get(name)) and not isinstance(members[name], type)]
    else:
        functions = {name: value for name, value in members.items() if isinstance(getattr(value, "__wrapped__", value), FunctionType)}
        names = [name for name, value in functions.items() if value.__module__ == script.__name__ and not name.startswith("_")]
    reply = b"".join(wire.item(wire.TEXT, name.encode()) for name in names)
    if hasattr(members.get("Destination"), "send"):
        reply += wire.item(wire.DESTINATION)
    if hasattr(members.get("Source"), "poll"):
        reply += wire.item(wire.SOURCE, bytes([hasattr(members["Source"], "acknowledge")]))
    return reply
