"""Takes turns at a file: many readers or one writer, whether they are threads or processes."""

import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings

from jobs.control import Control
from jobs.errors import TimeLimitExceeded
from jobs.folders import opened, try_lock

POLL_SECONDS = 0.02
# A waiting writer keeps new readers out, or it might never get in. It lets them by once a second,
# or one long query would hold up all the others.
GATE_SHUT, GATE_CYCLE = 0.9, 1.0


def wait_until(succeeds: Callable[[], bool], path: Path, control: Control) -> None:
    while not succeeds():
        time.sleep(POLL_SECONDS)
        try:
            control.check()
        except TimeLimitExceeded as error:
            raise TimeLimitExceeded(f"{error} The file {path.name} was still in use.") from None


@contextmanager
def turn(path: Path, control: Control, *, writing: bool) -> Iterator[None]:
    folder: Path = settings.DCE_HOME / "locks"
    folder.mkdir(exist_ok=True)
    name, flags = hashlib.sha256(bytes(path)).hexdigest()[:32], os.O_RDWR | os.O_CREAT
    mode, start = fcntl.LOCK_EX if writing else fcntl.LOCK_SH, time.monotonic()
    with opened(folder / f"{name}.gate", flags) as gate, opened(folder / name, flags) as room:

        def enter() -> bool:
            is_in = try_lock(gate, mode) and try_lock(room, mode)
            if is_in or not writing or (time.monotonic() - start) % GATE_CYCLE > GATE_SHUT:
                fcntl.flock(gate, fcntl.LOCK_UN)
            return is_in

        wait_until(enter, path, control)
        yield
