"""asyncua as a PLC, with the namespace `urn:plc`, the user `app`, and its certificate in `plc.der`."""

from __future__ import annotations

import asyncio
import sys
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import line
from asyncua import Node, Server, ua
from asyncua.common.structures104 import new_struct, new_struct_field
from asyncua.crypto.cert_gen import setup_self_signed_certificate
from asyncua.crypto.permission_rules import User, UserRole
from cryptography.x509.oid import ExtendedKeyUsageOID

Kind = ua.VariantType


class Users:
    def get_user(self, _server: Any, username: str | None = None, password: str | None = None, certificate: Any = None) -> User | None:
        return User(role=UserRole.User) if (username, password) == ("app", "secret") else None


async def secure(server: Server, host: str) -> None:
    uri = "urn:plc:server"
    await server.set_application_uri(uri)
    await setup_self_signed_certificate(Path("key.pem"), Path("plc.der"), uri, host, [ExtendedKeyUsageOID.SERVER_AUTH], {})
    await server.load_certificate("plc.der")
    await server.load_private_key("key.pem")
    policy = ua.SecurityPolicyType
    server.set_security_policy([policy.NoSecurity, policy.Basic256Sha256_Sign, policy.Basic256Sha256_SignAndEncrypt])


async def main(host: str, port: int) -> None:
    server = Server(user_manager=Users())
    await server.init()
    server.set_endpoint(f"opc.tcp://{host}:{port}")
    await secure(server, host)
    # The namespace has another index after each restart, as after a download.
    starts = Path("starts")
    starts.write_text((starts.read_text() if starts.exists() else "") + ".")
    for number in range(len(starts.read_text())):
        await server.register_namespace(f"urn:other:{number}")
    space = await server.register_namespace("urn:plc")
    cell = await server.nodes.objects.add_object(ua.NodeId("Cell", space), f"{space}:Cell")

    async def add(name: str, value: Any, kind: Kind, **more: Any) -> Node:
        return await cell.add_variable(ua.NodeId(name, space), f"{space}:{name}", ua.Variant(value, kind), **more)

    rest = line.level(line.acknowledged())
    count, ack, error = [await add(name, value, Kind.UInt16) for name, value in [("Count", rest), ("Ack", rest), ("Error", 0)]]
    number_tag, text_tag = [await add(name, "", Kind.String) for name in ["N", "Text"]]
    await ack.set_writable()
    await error.set_writable()
    await add("Torque", 12.3, Kind.Float)
    await add("Big", -9007199254740993, Kind.Int64)
    await add("Curve", [1.5, 2.5], Kind.Double)
    await add("Made", datetime(2027, 1, 4, 6, tzinfo=timezone.utc), Kind.DateTime)
    broken = await add("Broken", 0.0, Kind.Double)
    await broken.write_value(ua.DataValue(ua.Variant(0.0, Kind.Double), ua.StatusCode(ua.StatusCodes.BadSensorFailure)))
    kind, _ = await new_struct(server, space, "Step", [new_struct_field("Angle", Kind.Int32), new_struct_field("Tool", Kind.String)])
    await server.load_data_type_definitions()
    await add("Step", ua.Step(Angle=90, Tool="T1"), Kind.ExtensionObject, datatype=kind.nodeid)

    async def offer(number: str, text: str, counter: int) -> None:
        await number_tag.write_value(number)
        await text_tag.write_value(text)
        await count.write_value(counter, Kind.UInt16)

    async def answer() -> tuple[int, int]:
        return await ack.read_value(), await error.read_value()

    async with server:
        await line.run(offer, answer)


asyncio.run(main(sys.argv[1], int(sys.argv[2])))
