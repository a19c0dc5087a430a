"""Gives a test case a clock that stands still, and random numbers that are always the same."""

from __future__ import annotations

import datetime
import os
import random
import time
from typing import Any

# These come first, so that they keep the real class of times and the real randomness.
import _towline_json  # noqa: F401

RealDatetime = datetime.datetime


def install(seconds: int) -> None:
    class LikeReal(type):
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, RealDatetime)

    class FixedDatetime(RealDatetime, metaclass=LikeReal):
        @classmethod
        def now(cls, tz: datetime.tzinfo | None = None) -> Any:
            return RealDatetime.fromtimestamp(seconds, tz)

        @classmethod
        def utcnow(cls) -> Any:
            return cls.now(datetime.timezone.utc).replace(tzinfo=None)

    gmtime, strftime = time.gmtime, time.strftime
    vars(datetime).update(datetime=FixedDatetime)
    vars(time).update(
        time=lambda: float(seconds),
        time_ns=lambda: seconds * 10**9,
        gmtime=lambda at=seconds: gmtime(at),
        localtime=lambda at=seconds: gmtime(at),
        strftime=lambda pattern, at=None: strftime(pattern, at or gmtime(seconds)),
    )

    generator = random.Random(0)

    def urandom(size: int) -> bytes:
        return bytes(generator.getrandbits(8) for _ in range(size))

    random.seed(0)
    vars(os).update(urandom=urandom)
    vars(random).update(_urandom=urandom)
