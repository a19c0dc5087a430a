"""Writes JSON in which decimals, times and bytes stay exact."""

from __future__ import annotations

import binascii
import datetime
import json
import math
import os
import sys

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


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_convert).encode


def payload(value: object) -> bytes:
    """NaN and infinity are errors."""
    text = _encode(value)
    if MARK in text:
        text = text.replace(f'"{MARK}', "").replace(f'{MARK}"', "")
    return text.encode()


def event(value: object) -> bytes:
    """A device's NaN is a missing value. Its infinity is text, which a map refuses for a number in that event alone."""
    try:
        return payload(value)
    except ValueError:
        return payload(_finite(value))


def _finite(value: object) -> object:
    if isinstance(value, dict):
        return {name: _finite(member) for name, member in value.items()}
    if isinstance(value, (list, tuple)):
        return [_finite(member) for member in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    return value if isinstance(value, (str, int, type(None))) else _finite(_convert(value))
