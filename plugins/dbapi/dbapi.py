"""A Towline destination for any database that has a DB-API driver, such as SQLite, PostgreSQL, SQL Server or Oracle.

Each message is a JSON object, and a batch is one transaction. The config has:

    driver        the driver's module, such as `sqlite3`, `psycopg`, `pyodbc` or `oracledb`
    connect       the arguments of its `connect`: a string, a list, or a mapping of keywords
    table         the table that gets a row for each message, with a column for each member
    statement     or any SQL, with `:member` for each value; `:message_id` is the message's id
    id_column     with `table`: a unique column for the message's id, which makes delivery exactly once
    times         the members to pass as date and time values, and not as text
"""

from __future__ import annotations

import datetime
import decimal
import importlib
import itertools
import json
import re
from typing import Any

import towline

SETTINGS = {"driver", "connect", "table", "statement", "id_column", "times"}
MESSAGE_ID = "message_id"
# A name becomes part of the SQL, so it must be a plain word.
NAME = re.compile(r"[^\W\d][\w$#]*")
# Quoted text, comments and PostgreSQL's `::` are matched too, so that nothing in them passes for a parameter.
PARAMETER = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|::\w*|:([^\W\d]\w*)""", re.DOTALL)
PLACEHOLDERS = {"qmark": "?", "numeric": ":{}", "named": ":p{}", "format": "%s", "pyformat": "%s"}
IDS_PER_QUERY = 500


class Destination:
    def __init__(self, config: dict[str, Any]) -> None:
        check(config)
        try:
            self.driver = importlib.import_module(config["driver"])
        except ImportError as error:
            raise towline.Misconfigured(f"{error}; install the driver, or name another interpreter in `python`") from error
        self.table: str | None = config.get("table")
        self.statement: str | None = config.get("statement")
        self.id_column: str | None = config.get("id_column")
        self.times = set(config.get("times", []))
        arguments = config["connect"]
        if isinstance(arguments, dict):
            self.connection = self.driver.connect(**arguments)
        else:
            self.connection = self.driver.connect(*(arguments if isinstance(arguments, list) else [arguments]))
        if not self.has_transactions():
            raise towline.Misconfigured("this connection commits each row by itself, so a batch that fails would be repeated in part")
        if self.table:
            self.check_table()

    def has_transactions(self) -> bool:
        """DB-API has no one way to ask, so this looks for each driver's sign of autocommit."""
        try:
            self.connection.rollback()
        except (self.driver.Error, AttributeError):
            return False
        if self.driver.__name__ == "sqlite3" and self.connection.isolation_level is None:
            return False
        return all(getattr(self.connection, name, False) is not True for name in ("autocommit", "autocommit_mode", "autocommit_state"))

    def check_table(self) -> None:
        """Lets `validate` find a missing table or column."""
        try:
            cursor = self.connection.cursor()
            cursor.execute(f"SELECT {self.id_column or '*'} FROM {self.table} WHERE 1 = 0")
            cursor.fetchall()
            self.connection.rollback()
        except self.driver.DatabaseError as error:
            raise towline.Misconfigured(f"cannot read {self.table}: {error}") from error

    def send(self, messages: list[towline.Message]) -> None:
        try:
            cursor = self.connection.cursor()
            if self.id_column:
                stored = self.stored_ids(cursor, [message.id for message in messages])
                messages = [message for message in messages if message.id not in stored]
            rows = [self.row(message) for message in messages]
            # Rows with the same members share a statement, and all keep their order.
            for members, alike in itertools.groupby(rows, key=tuple):
                self.execute(cursor, self.statement or self.insert(members), list(alike))
            self.connection.commit()
        except (self.driver.IntegrityError, self.driver.DataError, OverflowError, UnicodeError, towline.Refused) as error:
            self.connection.rollback()
            raise towline.Refused(str(error)) from error
        except self.driver.ProgrammingError as error:
            self.connection.rollback()
            raise towline.Misconfigured(str(error)) from error

    def close(self) -> None:
        self.connection.close()

    def stored_ids(self, cursor: Any, ids: list[str]) -> set[str]:
        """Those of the ids that an earlier attempt has committed, although its answer was lost."""
        stored: set[str] = set()
        for start in range(0, len(ids), IDS_PER_QUERY):
            # An id is only hex digits, so it is safe in the SQL.
            listed = ", ".join(f"'{each}'" for each in ids[start : start + IDS_PER_QUERY])
            cursor.execute(f"SELECT {self.id_column} FROM {self.table} WHERE {self.id_column} IN ({listed})")
            stored.update(str(row[0]).strip().replace("-", "").lower() for row in cursor.fetchall())
        return stored

    def row(self, message: towline.Message) -> dict[str, Any]:
        members = message.json()
        if not isinstance(members, dict) or not members:
            raise towline.Refused("the payload is not a JSON object with members")
        row = {name: self.value(name, value) for name, value in members.items()}
        if self.statement:
            row.setdefault(MESSAGE_ID, message.id)
        elif self.id_column:
            row[self.id_column] = message.id
        return row

    def value(self, name: str, value: Any) -> Any:
        if name in self.times and value is not None:
            try:
                # Before Python 3.11, this reads no `Z`, and no fraction but of three or six digits.
                text = re.sub(r"\.\d+", lambda fraction: fraction[0].ljust(7, "0")[:7], value)
                return datetime.datetime.fromisoformat(text.replace("Z", "+00:00"))
            except (ValueError, TypeError) as error:
                raise towline.Refused(f"`{name}` is not a time in RFC 3339") from error
        if isinstance(value, (dict, list)):
            return json_text(value)
        # SQLite has no decimals, but turns such text into a number for a numeric column.
        if isinstance(value, decimal.Decimal) and self.driver.__name__ == "sqlite3":
            return str(value)
        return value

    def insert(self, members: tuple[str, ...]) -> str:
        for name in members:
            if not name.isidentifier():
                raise towline.Refused(f"the member {name!r} cannot be a column's name")
        return f"INSERT INTO {self.table} ({', '.join(members)}) VALUES ({', '.join(':' + name for name in members)})"

    def execute(self, cursor: Any, statement: str, rows: list[dict[str, Any]]) -> None:
        """Runs a statement for each row, with its parameters in the driver's own style."""
        style = self.driver.paramstyle
        names: list[str] = []

        def placeholder(match: re.Match[str]) -> str:
            if not match[1]:
                return match[0]
            names.append(match[1])
            return PLACEHOLDERS[style].format(len(names))

        sql = PARAMETER.sub(placeholder, statement.replace("%", "%%") if style.endswith("format") else statement)
        missing = [name for name in names if name not in rows[0]]
        if missing:
            raise towline.Refused(f"the payload has no member `{missing[0]}`")
        if style == "named":
            cursor.executemany(sql, [{f"p{place}": row[name] for place, name in enumerate(names, 1)} for row in rows])
        else:
            cursor.executemany(sql, [tuple(row[name] for name in names) for row in rows])


def check(config: dict[str, Any]) -> None:
    for name in config.keys() - SETTINGS:
        raise towline.Misconfigured(f"there is no setting `{name}`; there are: {', '.join(sorted(SETTINGS))}")
    for name in {"driver", "connect"} - config.keys():
        raise towline.Misconfigured(f"`{name}` is missing")
    if ("table" in config) == ("statement" in config):
        raise towline.Misconfigured("give either `table` or `statement`")
    if "id_column" in config and "table" not in config:
        raise towline.Misconfigured("`id_column` needs `table`; a statement can use `:message_id`")
    if not isinstance(config.get("times", []), list):
        raise towline.Misconfigured("`times` is a list of names")
    for name in [*config.get("table", "none").split("."), config.get("id_column", "none")]:
        if not NAME.fullmatch(name):
            raise towline.Misconfigured(f"{name!r} is not a plain name; use `statement` for one that needs quotes")


def json_text(value: Any) -> str:
    """A nested value as JSON, with its decimals as they came."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json_text(name)}:{json_text(member)}" for name, member in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(json_text(member) for member in value) + "]"
    return str(value) if isinstance(value, decimal.Decimal) else json.dumps(value, ensure_ascii=False)
