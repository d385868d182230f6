"""The plainest Python that does each job. Run as `baselines.py NAME FILE`."""

import sys


def sqlite(path: str) -> None:
    import itertools
    import sqlite3

    database = sqlite3.connect("baseline/lines.db")
    database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE lines (line BLOB)")
    with open(path, "rb") as lines:
        while batch := [(line,) for line in itertools.islice(lines, 1000)]:
            database.executemany("INSERT INTO lines VALUES (?)", batch)
            database.commit()
    database.close()


def write_and_sync(path: str) -> None:
    import os

    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for line in sys.stdin.buffer:
        os.write(file, line)
        os.fdatasync(file)
        os.write(1, b"ok\n")


def json_pass(path: str) -> None:
    import json

    with open(path, "rb") as lines:
        for line in lines:
            json.loads(line)


if __name__ == "__main__":
    {job.__name__: job for job in (sqlite, write_and_sync, json_pass)}[sys.argv[1]](sys.argv[2])
