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


def _family(process):
    roles = {process: "engine"}
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            roles[child] = "duckdb" if "connectors.duck.server" in child.cmdline() else "engine"
    return roles


def duckdb_processes(process):
    return [member for member, role in _family(process).items() if role == "duckdb"]


class Peaks(dict):
    """Of the engine's largest process, and of DuckDB's beside it."""

    def __init__(self):
        super().__init__(engine=0, duckdb=0)

    def watch(self, process, is_done=None):
        """With its descendants. Until it ends, or else until its work is done."""
        family, searched = {}, 0
        while not (is_done() if is_done else process.poll() is not None):
            if time.monotonic() > searched + 0.25:  # a search is slow
                family, searched = _family(process), time.monotonic()
            for member, role in family.items():
                with suppress(TypeError, OSError):  # it has just ended
                    self[role] = max(self[role], peak_megabytes(member))
            time.sleep(0.01)

    def __str__(self):
        return " + ".join(f"{peak:.0f}" for peak in self.values() if peak) + " MB"
