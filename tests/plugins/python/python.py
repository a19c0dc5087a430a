"""The contract's cases in Python."""

import struct

import towline


def fields(event):
    seconds, nanoseconds = divmod(event["time"].nanoseconds, 10**9)
    bits = struct.pack(">d", event["float"]).hex()
    return f"{event['text']}|{str(event['flag']).lower()}|{event['int']}|{event['uint']}|{bits}|{seconds}|{nanoseconds}"


def context(_, context):
    config = context.config
    parts = [context.map, context.id, int(context.time.timestamp()), context.header("x-line") or ""]
    return "|".join(map(str, [*parts, config["word"], sum(config["nested"]["numbers"])]))


def origin(_, context):
    name, line, first = (context.metadata(path) or "-" for path in ["file.name", "http.headers.X-Line.No", "file.name.first"])
    return f"{name}|{context.metadata('file.size') or -1}|{line}|{first}"


def several(event):
    print("asked for", event["count"])
    if event["count"] < 0:
        raise ValueError(f"cannot make {event['count']} payloads")
    for part in range(1, event["count"] + 1):
        yield towline.Payload(f"part {part}", {"X-Part": part})


def reverse(_, context):
    return context.bytes[::-1]


def decode(data):
    return [{"value": value} for value in data]
