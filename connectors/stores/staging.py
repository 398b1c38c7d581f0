"""Temporary Parquet files through which a load's extract passes."""

import io
import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from connectors.models import Connection
from connectors.stores.base import Store, StoreEngine, store_errors
from connectors.stores.remote import outages_noted
from jobs.control import Control
from jobs.errors import StorageError

logger = logging.getLogger(__name__)

FILE_BYTES = 8 << 20  # a store's client holds each in memory, several times over


def as_parquet(batches: Iterator[Any], size: int, **options: Any) -> Iterator[bytes]:
    """Whole files, each of a size that is made in memory."""
    from pyarrow import parquet

    while (first := next(batches, None)) is not None:
        sink = io.BytesIO()
        with parquet.ParquetWriter(sink, first.schema, **options) as file:
            file.write_batch(first)
            while sink.tell() < size and (batch := next(batches, None)) is not None:
                file.write_batch(batch)
        pa.default_memory_pool().release_unused()  # which makes room for the upload's copies
        yield sink.getvalue()


class StagingArea:
    def __init__(self, store: Store, folder: str, control: Control) -> None:
        self.store, self._folder, self._control = store, folder, control
        self._written: set[str] = set()

    def write(self, batches: Iterator[Any]) -> list[str]:
        paths: list[str] = []
        for content in as_parquet(batches, FILE_BYTES):
            paths.append(f"{self._folder}/{uuid.uuid4().hex}.parquet")
            self._written.add(paths[-1])
            with store_errors(), outages_noted():
                self.store.fs.pipe_file(paths[-1], content)
        return paths

    def read(self, paths: Sequence[str]) -> Iterator[Any]:
        from pyarrow import parquet

        for path in paths:
            self._control.check()
            with store_errors(), outages_noted():
                file = parquet.ParquetFile(pa.BufferReader(self.store.fs.cat_file(path)))
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group).to_batches()

    def remove(self) -> None:
        """A run that was taken over must leave its successor's files alone."""
        found = set(self.store.fs.find(self._folder))
        if found <= self._written:
            return self.store.clear(self._folder)
        for path in found & self._written:
            self.store.fs.rm_file(path)
        return None


@contextmanager
def staging_area(connection: Connection, owner: str, control: Control) -> Iterator[StagingArea]:
    """Starts by removing what a crashed run of the same owner has left."""
    engine = connection.ready_engine()
    assert isinstance(engine, StoreEngine)
    with engine.secrets_hidden():
        with store_errors(), outages_noted():
            store = engine.open()
            store.clear(folder := store.path(owner.rstrip("_")))
        area = StagingArea(store, folder, control)
        try:
            yield area
        finally:
            try:
                with engine.secrets_hidden(), store_errors():
                    area.remove()
            except StorageError as error:  # which must not replace the run's own outcome
                logger.warning("The next run will remove the files in %s: %s", folder, error)
