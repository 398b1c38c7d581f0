"""What passes between the engine and DuckDB's process."""

import pickle
import socket
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

Rows = list[tuple[Any, ...]]


class Refusal(Exception):
    """An error of DuckDB's."""


@dataclass(frozen=True)
class DuckType:
    id: str
    sql: str
    children: list[tuple[str, "DuckType"]]


class Pickler(pickle.Pickler):
    # Left alone, a slice would take along all of the batch that it was cut from.
    dispatch_table = {
        pa.RecordBatch: lambda batch: (pa.ipc.read_record_batch, (batch.serialize(), batch.schema))
    }


class Channel:
    """One end of a socket pair, which no other process can reach."""

    def __init__(self, end: socket.socket) -> None:
        self._end, self._reader = end, end.makefile("rb")

    def send(self, message: object) -> None:
        with self._end.makefile("wb") as writer:
            Pickler(writer, protocol=5).dump(message)

    def receive(self) -> Any:
        return pickle.load(self._reader)

    def close(self) -> None:
        self._reader.close()
        self._end.close()
