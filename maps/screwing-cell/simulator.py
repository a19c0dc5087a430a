"""A cell with OPC UA, which makes a part each second once the last is acknowledged: python3 simulator.py [HOST PORT]"""

from __future__ import annotations

import asyncio
import itertools
import random
import sys
from typing import Any

from asyncua import Node, Server, ua

Kind = ua.VariantType


async def main(host: str = "127.0.0.1", port: str = "4840") -> None:
    server = Server()
    await server.init()
    server.set_endpoint(f"opc.tcp://{host}:{port}")
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    space = await server.register_namespace("urn:cell4")

    async def add(name: str, value: Any, kind: Kind) -> Node:
        return await server.nodes.objects.add_variable(ua.NodeId(name, space), f"{space}:{name}", ua.Variant(value, kind))

    count, ack = await add("PartCount", 0, Kind.UInt32), await add("PartAck", 0, Kind.UInt32)
    serial, torques = await add("Serial", "", Kind.String), await add("Torques", [0.0, 0.0], Kind.Float)
    await ack.set_writable()
    async with server:
        for number in itertools.count(1):
            # The data comes first and the counter last, and both stay until the acknowledgement equals the counter.
            await serial.write_value(f"SN-{number}")
            await torques.write_value([round(random.uniform(11, 13), 1) for _ in range(2)], Kind.Float)
            await count.write_value(number, Kind.UInt32)
            while await ack.read_value() != number:
                await asyncio.sleep(0.005)
            print(f"part SN-{number} is accepted", flush=True)
            await asyncio.sleep(1)


asyncio.run(main(*sys.argv[1:]))
