"""A Towline source for Siemens S7 PLCs, on python-snap7 3.3 or later. The config has:

    host, port    the PLC; the port is 102 by default
    rack, slot    its CPU; 0 and 1 by default, as for an S7-1200 or S7-1500. An S7-300 has slot 2
    tags          an address for each of the event's fields, such as `DB1.DBD4:REAL` or `DB1:20:STRING[30]`
    trigger       `{tag: ADDRESS, ack: ADDRESS}`; without it, each poll gives an event
    encoding      that of strings; `latin-1` by default

The trigger is a counter or a bit. The PLC fills the tags, changes the trigger, and holds both until `ack` equals it.
The node writes `ack` only once the event is on disk, and writes to nothing else. A bit that has fallen is only copied.
"""

from __future__ import annotations

import dataclasses
import datetime
import hashlib
import struct
from typing import Any

import snap7
import towline

SETTINGS = {"host", "port", "rack", "slot", "tags", "trigger", "encoding"}
WHOLE_NUMBERS = {"BYTE", "USINT", "SINT", "WORD", "UINT", "INT", "DWORD", "UDINT", "DINT", "LWORD", "ULINT", "LINT"}
# The library rounds these or drops their zone, so they are read as the counts that they are.
COUNTS = {"TIME": "DINT", "TOD": "UDINT", "LTIME": "LINT", "LTOD": "ULINT", "LDT": "ULINT"}
# The position while the PLC waits for nothing.
IDLE = {"trigger": None}


class Source:
    def __init__(self, config: dict[str, Any], position: dict[str, Any] | None) -> None:
        for name in config.keys() - SETTINGS:
            raise towline.Misconfigured(f"there is no setting `{name}`; there are: {', '.join(sorted(SETTINGS))}")
        if "host" not in config or not isinstance(config.get("tags"), dict):
            raise towline.Misconfigured("give `host`, and `tags` as names with their addresses")
        self.tags = {name: parse(address) for name, address in config["tags"].items()}
        self.trigger: Any
        self.ack: Any
        self.trigger, self.ack = handshake(config["trigger"]) if "trigger" in config else (None, None)
        self.encoding = config.get("encoding", "latin-1")
        self.position = position
        self.client = snap7.Client()
        try:
            self.client.connect(config["host"], int(config.get("rack", 0)), int(config.get("slot", 1)), int(config.get("port", 102)))
        except (snap7.error.S7ConnectionError, snap7.error.S7TimeoutError, OSError) as error:
            raise towline.LinkDown(str(error)) from error
        # This lets `validate` find an address that the PLC lacks.
        for tag in filter(None, [*self.tags.values(), self.trigger, self.ack]):
            self.read(tag)

    def poll(self) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
        if self.trigger is None:
            return [self.event()], None
        trigger = self.read(self.trigger)
        if trigger == self.read(self.ack):
            return [], IDLE
        event = None if trigger is False else self.event()
        if self.read(self.trigger) != trigger:
            return [], None
        position = {"trigger": int(trigger), "data": hashlib.sha256(repr(event).encode()).hexdigest()[:32]}
        if position == self.position:
            # This part is on disk already, and only its acknowledgement was lost.
            self.acknowledge(position)
            return [], None
        return [event] if event else [], position

    def acknowledge(self, position: dict[str, Any] | None) -> None:
        self.position = position
        if position and position != IDLE:
            self.client.write_tag(self.ack, position["trigger"])

    def close(self) -> None:
        self.client.disconnect()

    def event(self) -> dict[str, Any]:
        return {name: plain(self.read(tag), tag.datatype.upper()) for name, tag in self.tags.items()}

    def read(self, tag: Any) -> Any:
        try:
            if tag.datatype.upper() == "BOOL" and tag.count > 1:
                # The library takes each item of such an array from a byte of its own.
                data = self.client.read_area(tag.area, tag.db_number, tag.byte_offset, (tag.bit + tag.count + 7) // 8)
                bits = int.from_bytes(data, "little") >> tag.bit
                return [bool(bits >> index & 1) for index in range(tag.count)]
            counted = dataclasses.replace(tag, datatype=COUNTS.get(tag.datatype.upper(), tag.datatype))
            return self.client.read_tag(counted, encoding=self.encoding)
        except snap7.error.S7ProtocolError as error:
            raise towline.Misconfigured(
                f"cannot read {tag}: {error}; the block must not be optimized, and the CPU must permit PUT/GET"
            ) from error


def parse(address: str) -> Any:
    try:
        return snap7.parse_tag(address)
    except (ValueError, TypeError, AttributeError) as error:
        raise towline.Misconfigured(f"{address!r} is not an address such as DB1.DBD4:REAL or DB1:20:STRING[30]") from error


def handshake(settings: Any) -> tuple[Any, Any]:
    if not isinstance(settings, dict) or settings.keys() != {"tag", "ack"}:
        raise towline.Misconfigured("`trigger` needs `tag` and `ack`")
    trigger, ack = parse(settings["tag"]), parse(settings["ack"])
    # The library writes a bit by rewriting its whole byte, which could undo what the PLC has just done to the others.
    if ack.datatype.upper() not in WHOLE_NUMBERS:
        raise towline.Misconfigured("`ack` must be a whole number, such as a BYTE; for a bit, it gets 1 and 0")
    if trigger.datatype.upper() not in ("BOOL", ack.datatype.upper()):
        raise towline.Misconfigured("the trigger must be a BOOL, or have the same type as `ack`")
    if (trigger.area, trigger.db_number) == (ack.area, ack.db_number) and -trigger.size < trigger.byte_offset - ack.byte_offset < ack.size:
        raise towline.Misconfigured("the trigger and `ack` must not share a byte")
    return trigger, ack


def plain(value: Any, datatype: str) -> Any:
    """A tag's value in a form that JSON has."""
    if isinstance(value, list):
        return [plain(each, datatype) for each in value]
    if datatype == "LDT":
        seconds, nanoseconds = divmod(value, 10**9)
        return f"{datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc):%Y-%m-%dT%H:%M:%S}.{nanoseconds:09}Z"
    if datatype == "REAL":
        # The shortest digits that give the same REAL, so that 42.3 does not become 42.29999923706055.
        for digits in range(1, 10):
            short = float(f"{value:.{digits}g}")
            if abs(short) < 3.4028235e38 and struct.pack("f", short) == struct.pack("f", value):
                return short
    return value
