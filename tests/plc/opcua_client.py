"""A plain asyncua client, which subscribes to some tags and keeps nothing. Each second it prints its count of changes."""

from __future__ import annotations

import asyncio
import sys

from asyncua import Client, ua


class Counter:
    changes = 0

    def datachange_notification(self, *_: object) -> None:
        self.changes += 1


async def main(url: str, tags: int) -> None:
    async with Client(url, timeout=30) as client:
        space, counter = await client.get_namespace_index("urn:plc"), Counter()
        subscription = await client.create_subscription(100, counter)
        for start in range(0, tags, 500):
            nodes = [client.get_node(ua.NodeId(f"T{number}", space)) for number in range(start, start + 500)]
            await subscription.subscribe_data_change(nodes, queuesize=10, sampling_interval=100)
        while True:
            await asyncio.sleep(1)
            print(counter.changes, flush=True)


asyncio.run(main(sys.argv[1], int(sys.argv[2])))
