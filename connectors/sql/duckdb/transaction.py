"""A file's transaction, which is done again with more memory if it runs out."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import duckdb

from connectors.duck.database import LEAN_MB, Limits, Rows, T
from connectors.sql.duckdb import DuckdbOptions
from connectors.sql.duckdb.file import DatabaseFile
from jobs.control import Control
from jobs.errors import DestinationError, DestinationUnavailable


class WritableFile(DatabaseFile):
    def __init__(self, path: Path, options: DuckdbOptions, control: Control) -> None:
        limits = Limits(max(options.memory_mb // 8, LEAN_MB), options.threads)
        super().__init__(path, limits, control, DestinationError, keeps_order=False)
        self._step_mb, self._mb_before_step = options.memory_mb, 0
        # The open transaction's changes, each with the number of rows that it reported.
        self._done: list[tuple[Callable[[], Rows], Rows]] | None = None

    def begin(self) -> None:
        self.attach(writing=True)
        self.run("begin")
        self._done = []

    def commit(self) -> None:
        self.run("commit")
        self._done = None
        self.detach()
        if self._mb_before_step:
            self.allow(self._mb_before_step)
            self._mb_before_step = 0

    def run_step(self, sql: str) -> None:
        """An admin's statement gets the memory that the admin has set, and fails beyond it."""

        def work() -> Rows:
            self.link.execute(sql)
            # A query runs only as far as it is read.
            while self.link.fetchmany(2048):
                pass
            return []

        assert self._done is not None
        self._mb_before_step = self.memory_mb
        self.allow(max(self._step_mb, self._mb_before_step))
        with self.errors():
            self._done.append((work, work()))

    def _perform(self, sql: str, work: Callable[[], Rows]) -> Rows:
        rows = super()._perform(sql, work)
        if self._done is not None and not sql.startswith("select "):
            self._done.append((work, rows))
        return rows

    def _again(self, work: Callable[[], T]) -> Callable[[], T]:
        if (done := self._done) is None:
            return work
        with suppress(duckdb.TransactionException):  # a failed commit has ended it
            self.link.execute("rollback")

        def from_the_start() -> T:
            # Rows that a failed DELETE has marked stay locked until the file is opened anew.
            self._let_go()
            self._wait_to_attach(writing=True)
            self.link.execute("begin")
            if any(change() != rows for change, rows in done):
                raise DestinationUnavailable(f"Another program changed {self.path.name} meanwhile.")
            return work()

        return from_the_start
