"""What a batch has done, and its table.

The journal beside the table is the record, so that a table which a spreadsheet has saved again misleads nothing.
"""

import csv
import json
import os
import sqlite3
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.outputs import check_output, replacing

FORMAT = 1
_FIRST = ("input", "status", "message")

Row = dict[str, Any]


class Entry(NamedTuple):
    """name: of the input's outputs. fingerprint: of the job that gave `row`; empty if it should be tried again."""

    name: str
    fingerprint: str
    row: Row


class Journal:
    """Closing it writes the table, which also holds the rows of earlier runs."""

    def __init__(self, table: Path) -> None:
        check_output(table, [".csv"])
        self.table, path = table, table.with_name(f"{table.name}.journal")
        if table.exists() and table.stat().st_size and not path.exists():
            raise SonostreamError(f"{table} exists, and no batch's journal is beside it. Give --csv another name.")
        self._lock = FileLock(table.with_name(f".{table.name}.lock"))
        try:
            self._lock.acquire(blocking=False)
            self._database = sqlite3.connect(path, isolation_level=None)
            if (version := self._database.execute("pragma user_version").fetchone()[0]) > FORMAT:
                raise SonostreamError(f"{path} has format {version}. Upgrade Sonostream to read it.")
            self._database.executescript(f"""
                pragma user_version = {FORMAT};
                create table if not exists jobs (
                    kind text, input blob, name blob, folded blob, fingerprint text, row text, primary key (kind, input)
                );
                create index if not exists names on jobs (kind, folded);
            """)
        except Timeout:
            raise SonostreamError(f"Another batch is writing {table}.") from None
        except sqlite3.Error as error:
            raise SonostreamError(f"Cannot use the journal {path}: {error}.") from error

    def entry(self, kind: str, path: Path) -> Entry | None:
        query = "select name, fingerprint, row from jobs where kind = ? and input = ?"
        found = self._execute(query, kind, os.fsencode(path)).fetchone()
        return found and Entry(os.fsdecode(found[0]), found[1], json.loads(found[2]))

    def is_taken(self, kind: str, name: str) -> bool:
        query = "select 1 from jobs where kind = ? and folded = ?"
        return bool(self._execute(query, kind, os.fsencode(name.casefold())).fetchone())

    def put(self, kind: str, path: Path, entry: Entry) -> None:
        query = """insert into jobs values (?, ?, ?, ?, ?, ?)
            on conflict do update set fingerprint = excluded.fingerprint, row = excluded.row"""
        keys = map(os.fsencode, (str(path), entry.name, entry.name.casefold()))
        self._execute(query, kind, *keys, entry.fingerprint, json.dumps(entry.row, default=str))

    def close(self) -> None:
        try:
            self._write_table()
        finally:
            self._database.close()
            self._lock.release()

    def _execute(self, query: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(query, values)
        except sqlite3.Error as error:
            raise SonostreamError(f"Cannot use the journal of {self.table}: {error}.") from error

    def _write_table(self) -> None:
        query, names = "select row from jobs order by rowid", list(_FIRST)
        for (row,) in self._execute(query):  # A new column goes after its neighbour in the row that brings it.
            place = 0
            for name in json.loads(row):
                if name not in names:
                    names.insert(place, name)
                place = names.index(name) + 1
        # The byte-order mark tells Excel that it is UTF-8.
        with (
            replacing(self.table) as draft,
            draft.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
        ):
            csv.writer(file).writerow(names)
            writer = csv.DictWriter(file, names, quoting=csv.QUOTE_NONNUMERIC)
            for (row,) in self._execute(query):
                writer.writerow({name: _cell(value) for name, value in json.loads(row).items()})


def _cell(value: Any) -> Any:
    """Paths are absolute, so none reads as a formula, number or date. Other text that could is given an apostrophe."""
    if isinstance(value, list):
        value = " ".join(map(str, value))
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value
