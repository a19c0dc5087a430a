"""A press with Modbus TCP, which makes a part each second once the last is acknowledged: python3 simulator.py [HOST PORT]"""

from __future__ import annotations

import asyncio
import itertools
import random
import struct
import sys

COUNT, ACK, ERROR, SERIAL, FORCE = 0, 1, 2, 10, 12
READ, WRITE_ONE, WRITE_SEVERAL = 3, 6, 16
registers = [0] * 100


def answer(request: bytes) -> bytes:
    function, address, count = struct.unpack(">BHH", request[:5])
    if function == READ and address + count <= len(registers):
        return struct.pack(f">BB{count}H", function, 2 * count, *registers[address : address + count])
    if function == WRITE_ONE and address in (ACK, ERROR):
        registers[address] = count
        return request
    if function == WRITE_SEVERAL and address in (ACK, ERROR) and count == 1:
        registers[address] = int.from_bytes(request[6:8], "big")
        return request[:5]
    return bytes([function | 0x80, 2])


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            number, _, length, unit = struct.unpack(">HHHB", await reader.readexactly(7))
            reply = answer(await reader.readexactly(length - 1))
            writer.write(struct.pack(">HHHB", number, 0, len(reply) + 1, unit) + reply)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main(host: str = "127.0.0.1", port: str = "5020") -> None:
    await asyncio.start_server(serve, host, int(port))
    print("the press is running", flush=True)
    for serial in itertools.count(1001):
        # The data comes first and the counter last, and both stay until the acknowledgement equals the counter.
        registers[SERIAL : SERIAL + 2] = divmod(serial, 65536)
        registers[FORCE : FORCE + 2] = struct.unpack(">HH", struct.pack(">f", round(random.uniform(38, 45), 1)))[::-1]
        registers[COUNT] = (registers[COUNT] + 1) % 65536
        while registers[ACK] != registers[COUNT]:
            await asyncio.sleep(0.005)
        print(f"part {serial} is {'refused' if registers[ERROR] else 'accepted'}", flush=True)
        await asyncio.sleep(1)


asyncio.run(main(*sys.argv[1:]))
