"""Writes JSON in which decimals, times and bytes stay exact."""

from __future__ import annotations

import binascii
import datetime
import json
import os
import sys
from typing import Callable

import towline

# The library's fast encoder can add no text of ours unquoted, so a decimal is written as a string between these marks.
# They are random, so that no event's own text can pass for one.
MARK = os.urandom(16).hex()


def _is_instance(value: object, module: str, name: str) -> bool:
    """Avoids importing a module that the script has not used, which would slow each start."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _convert(value: object) -> object:
    if isinstance(value, towline.Timestamp) or _is_instance(value, "uuid", "UUID"):
        return str(value)
    if _is_instance(value, "decimal", "Decimal"):
        digits = format(value, "f")
        return f"{MARK}{digits}{MARK}" if digits[-1].isdigit() else float(digits)
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, (bytes, bytearray, memoryview)):
        return binascii.b2a_base64(value, newline=False).decode()
    # This is how NumPy's numbers and arrays give their plain values.
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"JSON has no form for a value of type {type(value).__name__}")


def _writer(allow_nan: bool) -> Callable[[object], bytes]:
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=allow_nan, separators=(",", ":"), default=_convert).encode
    opening, closing = f'"{MARK}', f'{MARK}"'

    def write(value: object) -> bytes:
        text = encode(value)
        if MARK in text:
            text = text.replace(opening, "").replace(closing, "")
        return text.encode()

    return write


payload = _writer(allow_nan=False)
event = _writer(allow_nan=True)
