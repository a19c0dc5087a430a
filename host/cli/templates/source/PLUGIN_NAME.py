"""A Towline source, which follows a file of lines. Its position is the number of bytes that it has read."""


class Source:
    def __init__(self, config: dict, position: "int | None") -> None:
        self.file = open(config["path"], "rb")
        self.position = position or 0

    def poll(self) -> "tuple[list[bytes], int]":
        self.file.seek(self.position)
        # A line with no end is still being written, so it waits for the next poll.
        lines = [line for line in self.file.readlines(100_000) if line.endswith(b"\n")]
        self.position += sum(len(line) for line in lines)
        return lines, self.position
