"""Load jobs, which append Parquet files to a stage."""

import io
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from google.cloud.bigquery import LoadJobConfig

from connectors.batches import numbered
from connectors.sql.bigquery import storing
from connectors.sql.bigquery.service import Service
from connectors.sql.statements import Table
from connectors.sql.writing import ROW_NUMBER
from connectors.stores.staging import StagingArea, as_parquet
from connectors.types import Column

MOST_URIS, FILE_BYTES = 10_000, 32 << 20


def stage_schema(columns: Sequence[Column]) -> list[Any]:
    return storing.schema_of([*columns, storing.storable(ROW_NUMBER)])


class Loader:
    def __init__(self, service: Service, stage: Table, columns: Sequence[Column]) -> None:
        self._service, self._columns = service, columns
        self._table = service.reference(stage.schema).table(stage.name)
        self._config = LoadJobConfig(
            source_format="PARQUET",
            schema=stage_schema(columns),
            create_disposition="CREATE_NEVER",
            write_disposition="WRITE_APPEND",
            decimal_target_types=list(storing.DIGITS),
            column_name_character_map="STRICT",  # takes spaces, and renames nothing
        )
        self.never_null = {column.name for column in columns}

    def upload(self, batches: Iterator[pa.RecordBatch]) -> int:
        """Returns the number of rows that the jobs say they wrote."""
        files = as_parquet(self._typed(batches), FILE_BYTES)
        # A loop would hold each file while the next is being made.
        return sum(map(self._load, files))

    def _load(self, content: bytes) -> int:
        return self._run(partial(self._send, content))

    def through(self, area: StagingArea, batches: Iterator[pa.RecordBatch]) -> int:
        # By name: a wildcard would also take a file that a frozen earlier run writes late.
        urls = [area.store.url(path) for path in area.write(self._typed(batches))]
        start = self._service.client.load_table_from_uri
        groups = (urls[n : n + MOST_URIS] for n in range(0, len(urls), MOST_URIS))
        return sum(self._run(partial(start, group, self._table)) for group in groups)

    def _typed(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        typed = (storing.for_parquet(self._columns, batch) for batch in batches)
        for batch in numbered(typed, ROW_NUMBER.name):
            self.never_null -= {name for name in self.never_null if batch[name].null_count}
            yield batch

    def _send(self, content: bytes, *, retry: None, **how: Any) -> Any:
        return self._service.client.load_table_from_file(
            io.BytesIO(content), self._table, size=len(content), num_retries=0, **how
        )

    def _run(self, start: Any) -> int:
        self._config.job_timeout_ms = self._service.seconds_left * 1000
        return int(self._service.run(partial(start, job_config=self._config)).output_rows or 0)
