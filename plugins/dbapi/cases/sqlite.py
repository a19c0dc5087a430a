"""Runs one statement on the case's database, and prints the first column of its rows."""

import sqlite3
import sys

with sqlite3.connect("test.db") as database:
    for row in database.execute(sys.argv[1]):
        print(row[0])
