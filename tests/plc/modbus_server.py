"""pymodbus as a PLC. Holding registers 0 to 2 are its handshake, 10 and 20 its part, and from 100 one value of each kind."""

from __future__ import annotations

import asyncio
import sys

import line
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

READ_HOLDING, WRITE_HOLDING = 3, 16


def text_registers(text: str) -> list[int]:
    padded = text.encode().ljust(20, b"\0")
    return [int.from_bytes(padded[at : at + 2], "big") for at in range(0, 20, 2)]


async def main(host: str, port: int) -> None:
    rest = line.level(line.acknowledged())
    holding = [
        SimData(0, values=[rest, rest] + [0] * 28, datatype=DataType.REGISTERS),
        SimData(100, values=-2, datatype=DataType.INT16),
        SimData(101, values=4000000000, datatype=DataType.UINT32),
        SimData(103, values=12.3, datatype=DataType.FLOAT32),
        SimData(105, values=-0.125, datatype=DataType.FLOAT64),
        SimData(109, values=-9007199254740993, datatype=DataType.INT64),
        SimData(113, values="SN-7", datatype=DataType.STRING),
        SimData(115, values=[0x0304, 0x0102, 0x0201, 0x0403, 0x0403, 0x0201], datatype=DataType.REGISTERS),
        SimData(200, values=list(range(300)), datatype=DataType.REGISTERS),
    ]
    coils = [SimData(0, values=[False, True] + [False] * 14, datatype=DataType.BITS)]
    discrete = [SimData(0, values=[False, False, True] + [False] * 13, datatype=DataType.BITS)]
    inputs = [SimData(0, values=[7, 8], datatype=DataType.REGISTERS)]
    server = ModbusTcpServer(SimDevice(1, simdata=(coils, discrete, holding, inputs)), address=(host, port))
    await server.serve_forever(background=True)

    async def offer(number: str, text: str, counter: int) -> None:
        await server.async_setValues(1, WRITE_HOLDING, 10, text_registers(number) + text_registers(text))
        await server.async_setValues(1, WRITE_HOLDING, 0, [counter])

    async def answer() -> tuple[int, int]:
        ack, error = await server.async_getValues(1, READ_HOLDING, 1, 2)
        return ack, error

    await line.run(offer, answer)


asyncio.run(main(sys.argv[1], int(sys.argv[2])))
