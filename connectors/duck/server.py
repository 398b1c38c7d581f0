"""DuckDB's process, which has one database open at a time. It imports no more than it needs."""

import os
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from connectors.duck.messages import Channel, DuckType, Refusal, Rows

BATCH_ROWS = 2048


class Server:
    """Each method is a request that the engine can make."""

    def open(self, config: dict[str, Any]) -> None:
        self.link = duckdb.connect(config=config)
        self._aside: duckdb.DuckDBPyConnection | None = None
        self._query: Any = None
        self._reader: Any = None

    def run(self, sql: str, values: Sequence[Any] = (), batch: Any = None) -> Rows:
        if batch is not None:
            self.link.register("dce_batch", pa.table(batch))
        return self.link.execute(sql, values).fetchall()

    def run_through(self, sql: str) -> None:
        """A query runs only as far as it is read."""
        self.link.execute(sql)
        while self.link.fetchmany(BATCH_ROWS):
            pass

    def run_aside(self, sql: str) -> None:
        """Disturbs no open result or transaction. Its index stays in memory, which `shed` needs."""
        if not self._aside:
            self._aside = self.link.cursor()
            self._aside.execute(
                "create temp table held (n int unique); insert into held values (1)"
            )
        self._aside.execute(sql)

    def describe(self, sql: str, values: Sequence[Any]) -> list[tuple[str, DuckType]]:
        self._query = self.link.sql(sql, params=values)
        return list(zip(self._query.columns, map(_plain, self._query.types), strict=True))

    def select(self, items: str, row_limit: int | None) -> None:
        """From the query that was described last."""
        rows = self._query if row_limit is None else self._query.limit(row_limit)
        self._reader = rows.project(items).to_arrow_reader(BATCH_ROWS)

    def fetch(self) -> pa.RecordBatch | None:
        return next(self._reader, None)

    def close(self) -> None:
        # Each of them would keep the database open.
        for each in map(vars(self).get, ("_reader", "_aside", "link")):
            if each:
                each.close()
        vars(self).clear()


def _plain(given: DuckDBPyType) -> DuckType:
    children = given.children if given.id in ("list", "array", "struct", "map") else []
    inner = [(name, _plain(each)) for name, each in children if isinstance(each, DuckDBPyType)]
    return DuckType(given.id, str(given), inner)


def _obey(server: Server) -> None:
    """A byte of input interrupts. The input ends with the engine's process, however that dies."""
    while os.read(0, 1):
        with suppress(AttributeError, duckdb.Error):  # no database is open
            server.link.interrupt()
    os._exit(0)


def serve(channel: Channel) -> None:
    server = Server()
    threading.Thread(target=_obey, args=[server], daemon=True).start()
    while True:
        request, arguments = channel.receive()
        try:
            answer = getattr(server, request)(*arguments)
        except Exception as error:
            answer = Refusal(str(error))
        channel.send(answer)


if __name__ == "__main__":
    try:
        serve(Channel(socket.socket(fileno=int(sys.argv[1]))))
    finally:
        os._exit(1)  # the engine has gone, so nothing more may be written to its files
