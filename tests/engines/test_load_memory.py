"""Loads take little memory, and a private DuckDB gets more only when it must."""

import subprocess
import sys

import pytest

from connectors.duck import database
from tests.loads.test_running import finished, queue
from tests.support.loading import Job
from tests.support.memory import LIMIT_MEGABYTES, Peaks
from tests.support.waiting import eventually

pytestmark = pytest.mark.any_setup
ROWS, STARVED_MB = 40_000, 3
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="counts memory as Linux does")


def peak_of_load(site, job, expected):
    command, peaks = [site.program, "load", job.path], Peaks()
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=site.environment, **output) as process:
        peaks.watch(process)
        assert expected in process.stdout.read()
    assert bool(peaks["duckdb"]) == (job.target.engine in ("duckdb", "folder"))
    return max(peaks.values())


def held(job, *columns):
    if job.target.engine == "duckdb":
        return sorted(job.target.run(f"select {', '.join(columns)} from {job.table}"))
    return sorted(job.target.stored(None, job.table, *columns))


@on_linux
@pytest.mark.parametrize(
    ("engine", "rows", "size"),
    [("duckdb", 400_000, 800), ("folder", 400_000, 800), ("folder", 320, 10**6)],
)
def test_a_table_larger_than_the_limit_is_merged_within_it(
    site, postgres, open_engine, engine, rows, size
):
    query = f"select n as id, repeat('x', {size}) || n as v from generate_series(1, {rows}) n"
    job = Job(postgres, query, open_engine(engine, "target"), key_columns=["id"])
    assert peak_of_load(site, job, f"{rows} inserted") < LIMIT_MEGABYTES
    job.edit(source={"query": query.replace("|| n", "|| n + (n % 10 = 0)::int")})
    assert peak_of_load(site, job, f"{rows // 10} updated") < LIMIT_MEGABYTES


@on_linux
@pytest.mark.parametrize("engine", ["snowflake", "sqlserver"])
def test_values_of_a_megabyte_pass_a_driver_that_would_hold_them(
    site, postgres, pg_target, open_engine, engine
):
    # Random enough to fill many Parquet files.
    value = "(select string_agg(md5(k::text), '') from generate_series(1, 32000) k) || n"
    query = f"select n as id, {value} as v from generate_series(1, 120) n"
    there = Job(postgres, query, open_engine(engine, "target"))
    back = Job(there.target, f"select id, v from {there.table}", pg_target)
    assert peak_of_load(site, there, "120 inserted") < LIMIT_MEGABYTES
    assert peak_of_load(site, back, "120 inserted") < LIMIT_MEGABYTES


@on_linux
def test_a_loader_that_has_grown_is_replaced(site, postgres, pg_target):
    before = set(site.processes("loader")[1:])
    job = Job(postgres, "select repeat('x', 100000000) as v", pg_target)
    assert finished(queue(job)) == ["done"]
    eventually(lambda: before - set(site.processes("loader")))
    assert finished(queue(Job(postgres, "select 1 as id", pg_target))) == ["done"]


@pytest.mark.parametrize("key", [["id"], []], ids=["keyed", "keyless"])
@pytest.mark.parametrize("engine", ["duckdb", "folder"])
def test_running_out_of_memory_changes_no_result(monkeypatch, postgres, open_engine, engine, key):
    def starved(
        self, control, failure, limits, *rest, real=database.PrivateDatabase.__init__, **named
    ):
        real(self, control, failure, database.Limits(STARVED_MB, 2), *rest, **named)
        opened.append(self)

    opened = []
    monkeypatch.setattr(database.PrivateDatabase, "__init__", starved)
    job = Job(postgres, "select 1", open_engine(engine, "target"), key_columns=key)
    for first, altered, changes in [(1, 1, (ROWS, 0, 0)), (101, 7, None), (101, 7, (0, 0, 0))]:
        query = f"""select n as id, repeat(md5((n % {altered} = 0)::text || n), 8) as v
            from generate_series({first}, {first + ROWS - 1}) n"""
        job.edit(source={"query": query})
        counts = job.run()[1:]
        assert held(job, "id", "v") == sorted(postgres.run(query))
        assert changes in (None, counts)
    assert max(each.memory_mb for each in opened) > STARVED_MB
