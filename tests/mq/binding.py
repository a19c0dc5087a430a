"""Talks to a queue manager through IBM's own Python binding, as a second opinion on every field.

binding.py HOST(PORT) get QUEUE    prints the first message as JSON
binding.py HOST(PORT) put QUEUE    puts one with a JMS header, whose text is standard input
"""

import json
import sys

import ibmmq
from ibmmq import CMQC

FIELDS = [
    "Report", "MsgType", "Expiry", "CodedCharSetId", "Format", "Priority", "Persistence", "MsgId", "CorrelId",
    "GroupId", "MsgSeqNumber", "MsgFlags", "ReplyToQ", "ReplyToQMgr",
]


def plain(value: object) -> object:
    return value.decode("latin-1").rstrip(" \0") if isinstance(value, bytes) else value


def get(queue: ibmmq.Queue) -> None:
    descriptor, headers = ibmmq.MD(Version=CMQC.MQMD_VERSION_2), []
    body = queue.get_rfh2(None, descriptor, ibmmq.GMO(), headers)
    message = {name: plain(descriptor[name]) for name in FIELDS}
    message["headers"] = [{name: plain(value) for name, value in header.get().items()} for header in headers]
    print(json.dumps({**message, "body": body.decode()}))


def put(queue: ibmmq.Queue) -> None:
    header = ibmmq.RFH2(Format=CMQC.MQFMT_STRING, CodedCharSetId=500, Encoding=CMQC.MQENC_NATIVE)
    header.add_folder(b"<usr><line>7</line></usr>")
    descriptor = ibmmq.MD(Format=CMQC.MQFMT_RF_HEADER_2, Encoding=CMQC.MQENC_NATIVE, CodedCharSetId=1208)
    queue.put_rfh2(sys.stdin.read().encode("cp500"), descriptor, ibmmq.PMO(), [header])


if __name__ == "__main__":
    address, verb, name = sys.argv[1:]
    manager = ibmmq.connect("QM1", "APP.SVRCONN", address, "app", "secret")
    {"get": get, "put": put}[verb](ibmmq.Queue(manager, name))
    manager.disconnect()
