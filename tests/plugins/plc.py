"""A PLC on python-snap7's server, which makes so many parts with a handshake. Its arguments: host, port, parts, and `bit` or `counter`."""

import struct
import sys
import time

import snap7

host, port, parts, style = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
# The trigger is at 0, the acknowledgement at 1, and the part's number, force and name after them.
block = bytearray(40)
# Three bits across two bytes, an LDT and a TIME never change.
struct.pack_into(">BBQi", block, 22, 0b10000000, 0b10, 1798791300123456789, -1500)
server = snap7.Server(log=False)
server.register_area(snap7.SrvArea.DB, 1, block)
server.start_to(host, port)
print("ready", flush=True)


def signal(value):
    block[0] = value
    while block[1] != value:
        time.sleep(0.001)


for part in range(parts):
    struct.pack_into(">ifBB5s", block, 2, part, 42.3, 10, 5, b"Pr\xe9ss")
    if style == "bit":
        signal(1)
        signal(0)
    else:
        signal((part + 1) % 256)
print("done", flush=True)
sys.stdin.read()
