destination:
  config: {driver: sqlite3, connect: test.db, table: events, id_column: id}
  setup: python3 "$CASES/sqlite.py" "CREATE TABLE events (n INTEGER, text TEXT CHECK (text != 'poison'), id TEXT UNIQUE)"
  received: python3 "$CASES/sqlite.py" "SELECT n FROM events ORDER BY rowid"
  exactly_once: true
  poison: true
