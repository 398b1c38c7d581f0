"""Builds Arrow batches, in the forms that `types` lays down, from a driver's Python values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from connectors.results import BATCH_BYTES
from connectors.types import Column, Kind

Row = tuple[Any, ...]
Converter = Callable[[Any], Any]

ARROW_TYPES = {
    Kind.INTEGER: pa.int64(),
    Kind.FLOAT: pa.float64(),
    Kind.FLOAT32: pa.float32(),
    Kind.BOOLEAN: pa.bool_(),
    Kind.BYTES: pa.binary(),
}


def arrow_type(kind: Kind) -> pa.DataType:
    return ARROW_TYPES.get(kind) or pa.string()


def make_array(kind: Kind, values: Sequence[Any], convert: Converter | None = None) -> pa.Array:
    if convert:
        values = [None if value is None else convert(value) for value in values]
    return pa.array(values, arrow_type(kind))


def in_batches(rows: Iterable[Row], size_of: Callable[[Row], int]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += size_of(row)
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def make_batch(columns: Sequence[Column], arrays: Sequence[pa.Array]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(arrays, [column.name for column in columns])


def joined(batches: Iterable[pa.RecordBatch], size: int, step: int = 1) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of about so many bytes. Where it can, it cuts at a whole `step`."""
    waiting, held, given = [], 0, 0
    for batch in batches:
        waiting.append(batch)
        if (held := held + batch.nbytes) >= size:
            whole = pa.concat_batches(waiting) if len(waiting) > 1 else batch
            cut = len(whole) - (given + len(whole)) % step
            cut = cut if cut > 0 else len(whole)
            waiting, given = [rest := whole.slice(cut)], given + cut
            held = rest.nbytes
            yield whole.slice(0, cut)
    if any(map(len, waiting)):
        yield pa.concat_batches(waiting)


def numbered(batches: Iterable[pa.RecordBatch], name: str) -> Iterator[pa.RecordBatch]:
    """With one more column, which counts the rows from 0."""
    start = 0
    for batch in batches:
        yield batch.append_column(name, pa.arange(start, start := start + batch.num_rows))


@contextmanager
def read_ahead(batches: Iterator[pa.RecordBatch]) -> Iterator[Iterator[pa.RecordBatch]]:
    """Makes each batch on another thread while the one before is being used."""

    def overlapping() -> Iterator[pa.RecordBatch]:
        coming = thread.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield batch

    with ThreadPoolExecutor(1, "read") as thread:
        yield overlapping()


def text_bytes(texts: pa.Array) -> pa.Buffer:
    """All of a text array's values back to back, without a copy."""
    _, offset_buffer, data = texts.buffers()
    offsets = memoryview(offset_buffer).cast("B")[: 4 * (texts.offset + len(texts) + 1)].cast("i")
    if data is None:
        return pa.py_buffer(b"")
    start = offsets[texts.offset]
    return data.slice(start, offsets[-1] - start)
