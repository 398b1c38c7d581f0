"""Writes to a DuckDB file, which it holds only to ask a question or to commit a change."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from connectors.duck.columns import stored
from connectors.duck.database import LEAN_MB
from connectors.duck.writer import DuckWriter, tables_in
from connectors.sql.duckdb import DuckdbOptions
from connectors.sql.duckdb.transaction import WritableFile
from connectors.sql.statements import Table, bound, named
from connectors.types import Column
from jobs.control import Control

# Until the commit, DuckDB keeps a mark for every row that lies near a deleted one.
MARK_BYTES = 12


class DuckdbWriter(DuckWriter):
    holder = "DuckDB"
    database: WritableFile

    def __init__(self, path: Path, options: DuckdbOptions, control: Control) -> None:
        super().__init__(WritableFile(path, options, control))

    @contextmanager
    def reaching(self, sql: str) -> Iterator[None]:
        is_needed = tables_in(sql) and not self.database.attached_as
        if is_needed:
            self.database.attach(writing=False)
        yield
        if is_needed:
            self.database.detach()

    def lock(self, tables: Sequence[Table]) -> None:
        self.database.begin()

    def commit(self) -> None:
        self.database.commit()

    def run_step(self, sql: str) -> None:
        self.database.run_step(sql)

    def delete(self, table: Table, condition: str) -> None:
        marks_mb = self.count(table.sql) * MARK_BYTES >> 20
        self.database.allow(max(self.database.memory_mb, LEAN_MB + marks_mb))
        self.database.shed()
        super().delete(table, condition)

    def locate(self, name: str) -> Table:
        """DuckDB finds a name in any letter case."""
        schema, _, table = name.lower().rpartition(".")
        self.database.schemas.add(schema)
        return Table(schema or "main", table)

    def columns(self, table: Table) -> list[Column] | None:
        if not self.database.path.exists():
            return None
        with self.reaching(table.sql):
            found = self.run(
                "select column_name, data_type from duckdb_columns() "
                "where database_name = current_database() "
                f"and lower(schema_name) = {bound(table.schema)} "
                f"and lower(table_name) = {bound(table.name)} order by column_index"
            )
        return [stored(*pair) for pair in found] or None

    def create_schema(self, table: Table) -> None:
        self.define(f"create schema if not exists {named(table.schema)}")
