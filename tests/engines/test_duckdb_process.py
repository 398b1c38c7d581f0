"""DuckDB's process may die at any moment, and never outlives its use."""

import pkgutil
import signal
import subprocess
import sys

import psutil
import pytest

from connectors.duck import process
from connectors.sql.base import Reading
from jobs.errors import TimeLimitExceeded
from tests.engines.test_duckdb import ask
from tests.support import setup
from tests.support.installation import is_alive
from tests.support.loading import Job
from tests.support.memory import duckdb_processes
from tests.support.steps import MERGED, STAGED, STATE_WRITTEN
from tests.support.waiting import eventually

pytestmark = pytest.mark.any_setup
ENDLESS = "select sum(n) as a from range(1000000000000000) t(n)"


@pytest.fixture
def duck(open_engine):
    process.end_idle()
    return open_engine("duckdb")


def own():
    found = duckdb_processes(psutil.Process())
    return [each for each in psutil.Process().children() if each in found and is_alive(each)]


def kill_own():
    for each in own():
        each.kill()
    eventually(lambda: not own())


@pytest.mark.parametrize(
    ("engine", "step"),
    [("duckdb", STAGED), ("duckdb", STATE_WRITTEN), ("duckdb", "commit"), ("folder", MERGED)],
)
def test_after_its_crash_a_run_is_tried_again_and_an_append_arrives_once(
    monkeypatch, site, postgres, open_engine, engine, step
):
    is_commit = step == "commit"
    step = "connectors.sql.duckdb.transaction:WritableFile.run" if is_commit else step
    place, _, name = step.replace(":", ".").rpartition(".")
    owner = pkgutil.resolve_name(place)

    def crashing(*given, real=getattr(owner, name), **options):  # noqa: B008
        result = real(*given, **options)
        statements.extend(map(str, given[1:2]))
        is_publishing = any(each.startswith("insert") and job.table in each for each in statements)
        if not is_commit or (given[1] == "commit" and is_publishing):
            monkeypatch.undo()
            kill_own()
        return result

    target, statements = open_engine(engine, "target"), []
    job = Job(postgres, "select 1 as id", target, destination={"overwrite": "none"})
    monkeypatch.setattr(owner, name, crashing)
    run = job.attempt()
    assert (run.status, run.attempts) == ("done", 2)
    assert target.stored(site, job.table, "id") == [(1,)]


def test_it_ends_in_the_middle_of_a_statement_when_the_engine_is_killed(site, duck):
    job = Job(duck, "select 1 as id", duck, before_sql=ENDLESS)
    with subprocess.Popen([site.program, "load", job.path], env=site.environment) as command:
        try:
            busy = eventually(
                lambda: [each for each in duckdb_processes(command) if each.cpu_times().user > 0.7]
            )
        finally:
            command.kill()
    eventually(lambda: not any(map(is_alive, busy)), 10)
    assert ask(duck, "select 1 as a", 5) == [(1,)]


def test_it_serves_the_next_query_unless_it_was_interrupted_or_has_died(duck):
    ask(duck, "select 1 as a")
    (first,) = own()
    assert (ask(duck, "select 2 as a"), own()) == ([(2,)], [first])
    with pytest.raises(TimeLimitExceeded):
        ask(duck, ENDLESS, 0.2)
    assert (own(), ask(duck, "select 3 as a")) == ([], [(3,)])
    kill_own()
    assert ask(duck, "select 4 as a") == [(4,)]


def test_it_is_ended_if_it_takes_no_notice_of_the_time_limit(monkeypatch, duck):
    monkeypatch.setattr(process, "PATIENCE_SECONDS", 0.3)
    catalog = setup.catalog(duck)
    reading = Reading(catalog.engine.parse("select 1 as a"))
    with catalog.pool.read(reading, catalog.control) as result:
        own()[0].send_signal(signal.SIGSTOP)
        catalog.control.limit_time(0)
        with pytest.raises(TimeLimitExceeded):
            list(result.batches)
    assert not own()


@pytest.mark.skipif(sys.platform != "linux", reason="for containers")
def test_a_server_reaps_the_processes_that_it_inherits(site):
    command = ["sh", "-c", 'sleep 0.2 & echo $!; exec "$0" serve --only beat', site.program]
    with subprocess.Popen(command, env=site.environment, stdout=subprocess.PIPE) as server:
        try:
            inherited = int(server.stdout.readline())
            eventually(lambda: not psutil.pid_exists(inherited), 30)
            assert server.poll() is None
        finally:
            server.terminate()


def test_it_ends_by_itself_but_not_during_its_work(monkeypatch, duck):
    monkeypatch.setattr(process, "REUSE_SECONDS", 0)
    assert (ask(duck, "select 1 as a"), own()) == ([(1,)], [])
    monkeypatch.setattr(process, "REUSE_SECONDS", 1)
    ask(duck, "select 1 as a")
    eventually(lambda: not own(), 10)
