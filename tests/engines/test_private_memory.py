"""Loads that are merged in a private DuckDB take little memory, and more only when they must."""

import subprocess
import sys

import pytest

from connectors.duck import database
from tests.support.loading import Job

pytestmark = pytest.mark.any_setup
LIMIT_MEGABYTES = 300
ROWS, STARVED_MB = 40_000, 3
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="counts memory as Linux does")
# A child's peak would count that of its parent, so a small process stands between.
MEASURING = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_of_load(site, job, expected):
    command = [sys.executable, "-c", MEASURING, site.program, "load", job.path]
    done = subprocess.run(command, env=site.environment, capture_output=True, text=True)
    assert expected in done.stderr
    return int(done.stdout) / 1000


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
