"""Runs DuckDB in a process of its own.

So its memory goes back to the system, a crash of it costs one attempt, and its lock on a file,
which belongs to a whole process, is not shared with another query.
"""

import atexit
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from connectors.duck.messages import Channel, Refusal
from jobs.allocators import ALLOCATORS
from jobs.control import WATCH_SECONDS, Control

# To start one takes ten times as long as a small query, so it serves others until it is this old.
REUSE_SECONDS = 60
PATIENCE_SECONDS = 5


class Crash(Exception):
    pass


class DuckProcess:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "connectors.duck.server", str(theirs.fileno())],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is for the engine, which then ends it
                env=ALLOCATORS | os.environ,
            )
        self._owes_answer = self._is_old = False
        self._interrupts = 0
        self._clock = threading.Timer(REUSE_SECONDS, self._retire)
        self._clock.daemon = True
        self._clock.start()

    def call(self, request: str, *arguments: Any) -> Any:
        """Of a method of `server.Server`."""
        self.ask(request, *arguments)
        return self.answer()

    def ask(self, request: str, *arguments: Any) -> None:
        if self._owes_answer:  # which must not pass for this request's
            raise Crash("DuckDB's process was left in the middle of a statement.")
        self._owes_answer = True
        with self._crashes():
            self._channel.send((request, arguments))

    def answer(self) -> Any:
        with self._crashes():
            answer = self._channel.receive()
        self._owes_answer = False
        if isinstance(answer, Refusal):
            raise answer
        return answer

    @contextmanager
    def _crashes(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            status = self._process.wait()
            cause = f"signal {-status}" if status < 0 else f"status {status}"
            raise Crash(f"DuckDB's process ended with {cause}.") from None

    def interrupt(self) -> None:
        """Is called again and again. DuckDB takes no notice while it plans a statement."""
        assert self._process.stdin
        self._process.stdin.write(b".")
        self._interrupts = self._interrupts + 1 if self._owes_answer else 0
        if self._interrupts * WATCH_SECONDS > PATIENCE_SECONDS:
            self._process.kill()

    def release(self, *, was_interrupted: bool) -> None:
        is_kept = False
        try:
            with suppress(Refusal, Crash):
                self.call("close")
                with _lock:
                    if is_kept := not (self._is_old or was_interrupted):
                        _idle.append(self)
        finally:
            if not is_kept:
                self.end()

    def _retire(self) -> None:
        with _lock:
            self._is_old = True
            if self in _idle:
                _idle.remove(self)
                self.end()

    def end(self) -> None:
        self._clock.cancel()
        with self._process:
            self._process.kill()
        self._channel.close()


_idle: list[DuckProcess] = []
_lock = threading.Lock()
os.register_at_fork(after_in_child=_idle.clear)


def _take() -> DuckProcess:
    with _lock:
        kept = _idle.pop() if _idle else None
    if kept:
        try:
            kept.call("close")  # to learn whether it has died meanwhile
            return kept
        except Crash:
            kept.end()
    return DuckProcess()


@contextmanager
def duck_process(control: Control) -> Iterator[DuckProcess]:
    process = _take()
    try:
        with control.interrupting(process.interrupt):
            yield process
    finally:
        process.release(was_interrupted=control.must_stop)


@atexit.register
def end_idle() -> None:
    with _lock:
        while _idle:
            _idle.pop().end()
