"""Reads the peak memory of processes, as Linux counts it."""

import re
import time
from contextlib import suppress
from pathlib import Path

import psutil

LIMIT_MEGABYTES = 300


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1000


def duckdb_processes(parent):
    found = []
    for child in psutil.Process(parent.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * ("connectors.duck.server" in child.cmdline())
    return found


class Peaks:
    """Of the engine's process, and of DuckDB's beside it."""

    def __init__(self):
        self.engine = self.duckdb = 0

    def watch(self, process, is_done=None):
        """Until the process ends, or else until its work is done."""
        helpers, searched = [], 0
        while not (is_done() if is_done else process.poll() is not None):
            if time.monotonic() > searched + 0.25:  # a search is slow
                helpers, searched = duckdb_processes(process), time.monotonic()
            with suppress(TypeError, OSError):  # one has just ended
                self.engine = max(self.engine, peak_megabytes(process))
                self.duckdb = max([self.duckdb, *map(peak_megabytes, helpers)])
            time.sleep(0.01)

    def __str__(self):
        return " + ".join(f"{peak:.0f}" for peak in (self.engine, self.duckdb) if peak) + " MB"
