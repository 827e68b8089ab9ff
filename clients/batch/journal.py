"""The record of what a batch has done: an SQLite file beside its table.

The table is written from the journal and never read, so saving it again in a spreadsheet does no harm.
"""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from sonostream.clients.batch.table import ResultRow, column_names, write_table
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.outputs import check_output
from sonostream.stream.formats.files.private import denied_permissions

FORMAT = 1

# Paths and names are bytes, since a file's name need not be valid text. `folded` is the name without letter case.
_SCHEMA = (
    """create table if not exists jobs (
        kind text, input blob, name blob, folded blob, fingerprint text, row text, primary key (kind, input)
    )""",
    "create index if not exists names on jobs (kind, folded)",
    f"pragma user_version = {FORMAT}",
)


class JournalEntry(NamedTuple):
    """What the journal knows of one input.

    name: what its outputs are called.
    fingerprint: of the job that gave `row`. It is empty if the job should be tried again.
    """

    name: str
    fingerprint: str
    row: ResultRow


class Journal:
    """The journal of one table, which only one batch can hold open. Closing it writes the table.

    An entry is found by its input and its `kind`, which tells the commands that share a table apart.
    """

    def __init__(self, table: Path) -> None:
        check_output(table, [".csv"])
        self.table = table
        self.path = table.with_name(f"{table.name}.journal")
        if table.exists() and table.stat().st_size and not self.path.exists():
            raise SonostreamError(f"{table} exists, and no batch's journal is beside it. Give --csv another name.")
        with ExitStack() as resources:
            try:
                resources.enter_context(FileLock(table.with_name(f".{table.name}.lock"), blocking=False))
            except Timeout:
                raise SonostreamError(f"Another batch is writing {table}.") from None
            self._create_file()
            with self._explaining_errors():
                self._database = sqlite3.connect(self.path, isolation_level=None)
            resources.callback(self._database.close)
            self._prepare()
            self._resources = resources.pop_all()

    def entry(self, kind: str, path: Path) -> JournalEntry | None:
        """What an earlier job on this input left, if there was one."""
        query = "select name, fingerprint, row from jobs where kind = ? and input = ?"
        with self._explaining_errors():
            found = self._execute(query, kind, os.fsencode(path)).fetchone()
            if found is None:
                return None
            name, fingerprint, row = found
            return JournalEntry(name=os.fsdecode(name), fingerprint=fingerprint, row=dict(json.loads(row)))

    def is_taken(self, kind: str, name: str) -> bool:
        """Whether some input's outputs have this name, in any letter case."""
        query = "select 1 from jobs where kind = ? and folded = ?"
        return self._execute(query, kind, os.fsencode(name.casefold())).fetchone() is not None

    def put(self, kind: str, path: Path, entry: JournalEntry) -> None:
        """Store an input's entry. One that replaces another keeps its place in the table."""
        self._execute(
            """insert into jobs values (?, ?, ?, ?, ?, ?) on conflict (kind, input) do update set
            name = excluded.name, folded = excluded.folded, fingerprint = excluded.fingerprint, row = excluded.row""",
            kind,
            os.fsencode(path),
            os.fsencode(entry.name),
            os.fsencode(entry.name.casefold()),
            entry.fingerprint,
            json.dumps(entry.row, default=str),
        )

    def close(self) -> None:
        """Write the table, with the rows of earlier runs too, and let another batch have the journal."""
        with self._resources:
            write_table(self.table, column_names(self._rows()), self._rows())

    def _create_file(self) -> None:
        """Make the journal as private as the inputs, since it holds their results. SQLite would not."""
        denied = denied_permissions(self.path)
        if not self.path.exists():
            self.path.touch(0o666 & ~denied)
        elif self.path.stat().st_mode & denied:
            self.path.chmod(self.path.stat().st_mode & ~denied)

    def _prepare(self) -> None:
        (version,) = self._execute("pragma user_version").fetchone()
        if version > FORMAT:
            raise SonostreamError(f"{self.path} has format {version}. Upgrade Sonostream to read it.")
        for statement in _SCHEMA:
            self._execute(statement)

    def _rows(self) -> Iterator[ResultRow]:
        with self._explaining_errors():
            for (row,) in self._database.execute("select row from jobs order by rowid"):
                yield dict(json.loads(row))

    def _execute(self, query: str, *values: object) -> sqlite3.Cursor:
        with self._explaining_errors():
            return self._database.execute(query, values)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise SonostreamError(f"Cannot use the journal {self.path}: {error}.") from error
        except (ValueError, TypeError) as error:  # SQLite has no checksums, so it passes damaged values on.
            raise SonostreamError(f"Cannot use the journal {self.path}: it is damaged.") from error
