"""Write a Towline plugin in Python. The node supplies this module, so a copy serves only editors and unit tests.

A transform is a function:

    def record(event, context):
        return f"{event['serial']}|{event['torque']:.1f}"

A connector is a class named `Destination`, with `__init__(config)` and `send(messages)`; or one named `Source`, with
`__init__(config, position)`, `poll()` and perhaps `acknowledge(position)`. Either may have `close()`.
Whatever a plugin prints reaches the node's log.
"""

from __future__ import annotations

import datetime
from typing import Any, Mapping


class Refused(Exception):
    """The far end will never take one of these messages. In a transform: this event is bad."""


class NotNow(Exception):
    """The far end is busy or full."""


class Misconfigured(Exception):
    """Nothing will get through until someone changes a setting."""


class LinkDown(Exception):
    """The far end cannot be reached, and has received nothing."""


class Timestamp(datetime.datetime):
    """A `datetime` in UTC that also keeps the digits below a microsecond. As text and in JSON, it is in RFC 3339."""

    __slots__ = ("_text",)
    _text: str

    def __str__(self) -> str:
        try:
            return self._text
        except AttributeError:
            # A time that was worked out from another has no text of its own.
            return self.isoformat().replace("+00:00", "Z")

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Makes a copy keep the exact text, which `datetime` would leave behind."""
        reduced = super().__reduce_ex__(protocol)
        return (*reduced, (None, {"_text": self._text})) if hasattr(self, "_text") else reduced

    @property
    def nanoseconds(self) -> int:
        """The nanoseconds since 1970."""
        microseconds = (self - Timestamp(1970, 1, 1, tzinfo=datetime.timezone.utc)) // datetime.timedelta(microseconds=1)
        beyond = getattr(self, "_text", "")[26:-1]
        return microseconds * 1000 + int(beyond.ljust(3, "0"))


class Payload:
    """A payload with headers, or with attributes such as `priority=7`, `expiry="2h"` or `correlation_id="order 12"`.

    Its body is text, bytes, or a dict or a list to send as JSON.
    """

    def __init__(self, body: object, headers: Mapping[str, object] | None = None, **attributes: object) -> None:
        self.body = body
        self.headers = {name: _header(value) for name, value in {**(headers or {}), **attributes}.items() if value is not None}


def _header(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        return f"{value // datetime.timedelta(milliseconds=1)}ms"
    return str(value).lower() if isinstance(value, bool) else str(value)


class Context:
    """A transform's second argument. It describes whichever event is running. A unit test can make one of its own."""

    __slots__ = ("_event", "config")

    def __init__(self, config: dict[str, Any] | None = None) -> None:
        self.config = config or {}
        start = Timestamp(1970, 1, 1, tzinfo=datetime.timezone.utc)
        self._event: Any = (None, b"", "0" * 32, ("test", start, {}, None))

    @property
    def map(self) -> str:
        """The map's name."""
        return self._event[3][0]

    @property
    def id(self) -> str:
        """The id that the first payload will have, as 32 hex digits."""
        return self._event[2]

    @property
    def time(self) -> Timestamp:
        """When the event came in."""
        return self._event[3][1]

    @property
    def text(self) -> str:
        """`bytes` as UTF-8 text."""
        return self.bytes.decode()

    @property
    def bytes(self) -> bytes:
        """The payload of the step before, or the map's own, or else the event as it came."""
        return self._event[1]

    def header(self, name: str) -> str | None:
        """A header that the event came with."""
        return _member(self._event[3][2], name)

    def metadata(self, path: str) -> Any:
        """A fact about where the event came from, such as `file.name`, or `None`."""
        found = self._event[3][3]
        # The third step is a name that a sender chose, which can have points in it.
        for step in path.split(".", 2):
            found = _member(found, step)
        return found


def _member(members: object, name: str) -> Any:
    """A dict's member of this name, or else of this name in another case."""
    if not isinstance(members, dict):
        return None
    if name in members:
        return members[name]
    return next((value for key, value in members.items() if key.lower() == name.lower()), None)


class Message:
    """One message for a destination. Its `id` has 32 hex digits, and is the same if the message is sent again."""

    __slots__ = ("_is_confirmed", "headers", "id", "payload")

    def __init__(self, id: str, payload: bytes, headers: dict[str, str]) -> None:
        self.id = id
        self.payload = payload
        self.headers = headers
        self._is_confirmed = False

    def json(self) -> Any:
        """The payload as JSON. A number with a fraction is a `Decimal`, so that it stays exact."""
        import decimal
        import json

        try:
            return json.loads(self.payload, parse_float=decimal.Decimal)
        except ValueError as error:
            raise Refused(f"the payload is not JSON: {error}") from None

    def confirm(self) -> None:
        """Says that the far end has this message, so that it is not sent again if a later one fails."""
        self._is_confirmed = True
