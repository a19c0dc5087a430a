"""A PLC's program, for the servers beside it. It offers each line of the file `parts`, and waits for its acknowledgement.

For each acknowledgement it adds the error tag's value and the milliseconds that it waited to the file `acknowledged`,
from which it also resumes after a restart. Its counter starts just below the top, so that it soon wraps round.
"""

from __future__ import annotations

import asyncio
import json
import time
from pathlib import Path
from typing import Awaitable, Callable

FIRST = 65530
PARTS, LOG = Path("parts"), Path("acknowledged")


def level(count: int) -> int:
    return (FIRST + count) % 65536


def acknowledged() -> int:
    LOG.touch()
    return len(LOG.read_text().splitlines())


async def run(offer: Callable[[str, str, int], Awaitable[None]], answer: Callable[[], Awaitable[tuple[int, int]]]) -> None:
    done = acknowledged()
    PARTS.touch()
    with PARTS.open() as parts, LOG.open("a", buffering=1) as log:  # noqa: ASYNC230
        for _ in range(done):
            parts.readline()
        print("the PLC is running", flush=True)
        while True:
            line = parts.readline()
            while not line.endswith("\n"):
                await asyncio.sleep(0.002)
                line += parts.readline()
            part = json.loads(line) if line.startswith("{") else {"n": line.strip(), "text": ""}
            done += 1
            await offer(str(part["n"]), part["text"], level(done))
            began = time.monotonic()
            while (await answer())[0] != level(done):
                await asyncio.sleep(0.001)
            log.write(f"{(await answer())[1]} {1000 * (time.monotonic() - began):.1f}\n")
