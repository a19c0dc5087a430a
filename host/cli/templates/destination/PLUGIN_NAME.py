"""A Towline destination, which appends each payload to a file."""

import os

import towline


class Destination:
    def __init__(self, config: dict) -> None:
        self.file = open(config["path"], "ab", buffering=0)

    def send(self, messages: "list[towline.Message]") -> None:
        if any(b"poison" in message.payload for message in messages):
            raise towline.Refused("the file takes no poison")
        lines = b"".join(message.payload + b"\n" for message in messages)
        if self.file.write(lines) < len(lines):
            raise towline.NotNow("the disk is full")
        # Returning confirms the messages, so they must be safe by then.
        os.fsync(self.file.fileno())
