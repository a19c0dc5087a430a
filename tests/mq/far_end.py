"""The other application at a queue manager, for the conformance suite. It uses IBM's Python binding.

    far_end.py HOST(PORT) USER

It reads the password from the first line of standard input, and then answers each further line with one of JSON:

    ["take", QUEUE]            gets every message, and gives their texts
    ["put", QUEUE, TEXTS]      puts a persistent message for each text
    ["state", QUEUE]           gives its depth, and how many readers have it open
    ["inhibit", QUEUE, FLAG]   disables or enables puts
"""

from __future__ import annotations

import json
import sys

import ibmmq
from ibmmq import CMQC

MAX_LENGTH = 1 << 20


def take(manager: ibmmq.QueueManager, name: str) -> list[str]:
    queue, texts = ibmmq.Queue(manager, name, CMQC.MQOO_INPUT_SHARED), []
    try:
        while True:
            texts.append(queue.get(MAX_LENGTH).decode(errors="replace"))
    except ibmmq.MQMIError as error:
        if error.reason != CMQC.MQRC_NO_MSG_AVAILABLE:
            raise
    queue.close()
    return texts


def put(manager: ibmmq.QueueManager, name: str, texts: list[str]) -> None:
    queue = ibmmq.Queue(manager, name, CMQC.MQOO_OUTPUT)
    for text in texts:
        descriptor = ibmmq.MD(Format=CMQC.MQFMT_STRING, CodedCharSetId=1208, Persistence=CMQC.MQPER_PERSISTENT)
        queue.put(text.encode(), descriptor, ibmmq.PMO(Options=CMQC.MQPMO_SYNCPOINT))
    manager.commit()
    queue.close()


def state(manager: ibmmq.QueueManager, name: str) -> list[int]:
    queue = ibmmq.Queue(manager, name, CMQC.MQOO_INQUIRE)
    readers = queue.inquire(CMQC.MQIA_OPEN_INPUT_COUNT)
    depth = queue.inquire(CMQC.MQIA_CURRENT_Q_DEPTH)
    queue.close()
    return [depth, readers]


def inhibit(manager: ibmmq.QueueManager, name: str, is_inhibited: bool) -> None:
    queue = ibmmq.Queue(manager, name, CMQC.MQOO_SET)
    queue.set({CMQC.MQIA_INHIBIT_PUT: int(is_inhibited)})
    queue.close()


def main() -> None:
    address, user = sys.argv[1:]
    manager = ibmmq.connect("QM1", "APP.SVRCONN", address, user, sys.stdin.readline().rstrip("\n"))
    for line in sys.stdin:
        verb, *arguments = json.loads(line)
        call = {"take": take, "put": put, "state": state, "inhibit": inhibit}[verb]
        print(json.dumps(call(manager, *arguments)), flush=True)
    manager.disconnect()


if __name__ == "__main__":
    main()
