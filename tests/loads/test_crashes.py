"""A run that dies at any point loses no row, doubles none, and leaves nothing behind."""

import random
from datetime import datetime, timedelta

import psutil
import psycopg
import pytest
from django.db.models.functions import Now

from ingestion.dispatch import repeat
from ingestion.operating import set_marks
from jobs.folders import private_folder
from jobs.models import UNFINISHED, in_seconds
from tests.loads.test_publishing import table_names
from tests.loads.test_running import finished, queue, schedule_for, statuses
from tests.support import setup
from tests.support.installation import is_alive
from tests.support.interrupting import frozen_after, kill_after
from tests.support.loading import Job, incremental
from tests.support.memory import LIMIT_MEGABYTES, Peaks
from tests.support.steps import (
    COMMITTED,
    FENCED,
    MERGED,
    RECORDING,
    RELEASING,
    STAGED,
    STATE_WRITTEN,
)
from tests.support.waiting import eventually
from tests.test_jobs import assert_published_once, held_message
from tests.test_outages import blocking

POINTS = [FENCED, STAGED, MERGED, STATE_WRITTEN, COMMITTED]


def kill_at(site, job, point):
    kill_after(site, point, "dce.cli:main", ["load", job.path])


def frozen_at(site, job, point):
    return frozen_after(site, point, "dce.cli:main", ["load", job.path])


def assert_nothing_left(target):
    # The server drops a dead session's temporary tables a moment after the client has gone.
    eventually(
        lambda: not [n for n in table_names(target) if n.startswith(("dce_stage", "dce_scr"))]
    )


@pytest.mark.parametrize("point", [STATE_WRITTEN, COMMITTED])
def test_an_append_that_is_killed_and_repeated_arrives_once(site, postgres, target, point):
    job = Job(
        postgres, postgres.table("id int", "1", "2"), target, destination={"overwrite": "none"}
    )
    kill_at(site, job, point)
    job.run()
    assert job.ids() == [1, 2]
    assert job.load.runs.last().status == ("done" if point == COMMITTED else "failed")
    job.run()
    assert job.ids() == [1, 1, 2, 2]
    assert_nothing_left(target)


def test_a_failed_state_write_takes_the_rows_back(postgres, pg_target):
    job = Job(postgres, "select 1 as id", pg_target, destination={"overwrite": "none"})
    job.run()
    rule = f"dce_load_id <> '{job.record['id']}' or run_id = '{job.load.runs.get().id}'"
    pg_target.run(f"alter table dt_loadstate add constraint {job.table} check ({rule})")
    assert "check constraint" in job.fail()
    assert job.ids() == [1]


def test_a_run_that_is_tried_again_after_its_commit_publishes_once(postgres, target):
    job = Job(postgres, "select 1 as id", target, destination={"overwrite": "none"})
    (run,) = queue(job)
    finished([run])
    run.row().update(status="pending", inserted=None)
    run.send_task()
    run.send_task()
    assert (finished([run]), run.row().get().inserted, job.ids()) == (["done"], 1, [1])


@pytest.mark.any_setup
@pytest.mark.parametrize(("is_scheduled", "expected"), [(False, [1]), (True, [1, 1])])
def test_retrying_an_append_that_only_seemed_to_fail_adds_nothing(
    postgres, pg_target, is_scheduled, expected
):
    job = Job(postgres, "select 1 as id", pg_target, destination={"overwrite": "none"})
    (run,) = queue(job)
    finished([run])
    # As when the commit's reply is lost, and the destination stays down for every attempt.
    run.row().update(status="failed", inserted=None)
    setup.load(schedule_for(job.app))
    schedule = job.load.application.schedules.get()
    again = queue(job, schedule=schedule) if is_scheduled else [repeat(run, "an operator")]
    assert (finished([*again, run]), job.ids()) == (["done", "done"], expected)


@pytest.mark.parametrize("point", [STAGED, MERGED])
def test_a_frozen_run_cannot_publish_over_its_successor(site, postgres, pg_target, point):
    job = Job(
        postgres, postgres.table("id int, v text", "1, 'first'"), pg_target, key_columns=["id"]
    )
    job.run()
    job.change_source("update $t set v = 'stale'")
    with frozen_at(site, job, point) as frozen:
        job.change_source("update $t set v = 'fresh'")
        job.run()
    assert (frozen.exitcode, job.rows()) == (1, [(1, "fresh")])


@pytest.mark.any_setup
def test_a_run_whose_session_the_destination_ended_is_tried_again(site, postgres, pg_target):
    job = Job(postgres, "select 1 as id", pg_target, destination={"overwrite": "none"})
    waiting = "select 1 from pg_stat_activity where datname = current_database() and state ~ 'in t'"
    with frozen_at(site, job, MERGED) as frozen:
        job.load.runs.update(due_at=in_seconds(3600))  # as if no beat were there to take it back
        eventually(lambda: not pg_target.run(waiting))
    assert (frozen.exitcode, job.ids(), job.load.runs.get().attempts) == (0, [1], 2)


def test_a_run_that_wakes_after_its_commit_leaves_a_later_mark_alone(site, postgres, pg_target):
    job = incremental(postgres, postgres.table("id int primary key, at int", "1, 10"), pg_target)
    with frozen_at(site, job, COMMITTED):
        job.load.runs.update(due_at=Now())  # spares the wait for the lease
        job.change_source("insert into $t values (2, 20)")
        job.run()
    assert (job.ids(), job.mark()) == ([1, 2], "20")


@pytest.mark.parametrize("point", [RELEASING, RECORDING])
def test_a_frozen_run_loses_its_locks_in_the_metadata(site, setup_name, postgres, pg_target, point):
    if setup_name == "embedded":
        pytest.skip("SQLite can't take a lock back from a process")
    job = Job(postgres, postgres.table("id int", "1"), pg_target)
    with frozen_at(site, job, point):
        eventually(lambda: not job.load.runs.filter(status__in=UNFINISHED).exists())
        job.run()
    assert job.ids() == [1]


def test_a_rewind_during_a_run_is_not_overwritten(site, postgres, target):
    table = postgres.table("id int primary key, at date", "1, '2026-01-01'", "2, '2026-02-01'")
    job = incremental(postgres, table, target)
    job.run()
    target.run(f"delete from {job.table} where id = 1")
    with frozen_at(site, job, STAGED):
        set_marks(job.load, {"at": "2026-01-01"}, "someone", "to repair")
    assert (job.ids(), job.load.runs.first().attempts) == ([1, 2], 2)


@pytest.mark.any_setup
def test_the_folder_of_a_dead_process_goes_and_one_in_use_stays(site):
    with private_folder(site.home / "spool") as in_use:
        (abandoned := in_use.with_name(f"{in_use.name}-dead")).mkdir()
        eventually(lambda: not abandoned.exists())
        assert in_use.exists()


def test_a_killed_loader_is_replaced_and_its_run_retried(site, postgres, pg_target):
    job = Job(postgres, postgres.table("id int", "1"), pg_target)
    with psycopg.connect(postgres.login.url) as blocker:
        blocker.execute(f"lock table {job.source_table}")
        (run,) = queue(job)
        eventually(lambda: run.row(status="running").exists())
        for process in site.processes("loader"):
            process.kill()
    assert (finished([run]), run.row().get().attempts, job.ids()) == (["done"], 2, [1])


@pytest.mark.any_setup
def test_work_that_a_stop_cuts_off_runs_after_the_next_start(site, deliver, postgres, pg_target):
    job = Job(postgres, postgres.table("id int", "1"), pg_target, destination={"overwrite": "none"})
    with (
        held_message(deliver, postgres) as (caller, message),
        blocking(postgres, job.source_table) as wait_for_engine,
    ):
        (run,) = queue(job)
        wait_for_engine()
        family = psutil.Process(site.process.pid).children(recursive=True)
        status, survivors = site.stop(), psutil.wait_procs(family, 10)[1]
    site.serve()
    assert (status, list(filter(is_alive, survivors))) == (0, [])
    assert_published_once(site, caller, message, attempts=2)
    assert (finished([run]), run.row().get().attempts, job.ids()) == (["done"], 2, [1])


@pytest.mark.any_setup
def test_a_large_load_passes_in_flat_memory(site, postgres, pg_target):
    query = "select generate_series(1, 2000000) as id, repeat('x', 200) as v"
    for overwrites in ({}, {"v": "NVARCHAR(200)"}):
        job = Job(postgres, query, pg_target, type_overwrites=overwrites)
        (run,), peaks = queue(job), Peaks()
        # While it runs, since a loader that has grown is replaced afterwards.
        peaks.watch(
            site.processes("loader")[0], lambda run=run: statuses([run])[0] not in UNFINISHED
        )
        assert (statuses([run]), job.rows("count(*)")) == (["done"], [(2_000_000,)])
        assert 0 < peaks["engine"] < LIMIT_MEGABYTES
        pg_target.run(f"drop table {job.table}")


@pytest.mark.any_setup
@pytest.mark.parametrize(
    ("seed", "fields"),
    [
        (1, {"type": "incremental", "watermark": {"column": "at"}, "key_columns": ["id"]}),
        (2, {"type": "incremental", "watermark": {"column": "at"}, "append_only": True}),
        (3, {"type": "full"}),
    ],
    ids=["merge", "append-only", "full"],
)
def test_after_random_changes_runs_and_crashes_the_destination_equals_the_source(
    site, postgres, target, seed, fields
):
    chance = random.Random(f"{seed} {target.engine}")
    job = Job(postgres, postgres.table("id int, v int, at timestamp"), target, **fields)
    clock, count = datetime(2026, 1, 1), 0
    steps = ["insert"] * 40 + ["update"] * 20 + ["run"] * 14 + chance.sample(POINTS, 4)
    chance.shuffle(steps)
    for step in [*steps, "run"]:
        clock += timedelta(minutes=chance.choice([0, 0, 1, 45, 300]))
        # Some rows commit late, some have no time, and some have one far ahead.
        late = clock - timedelta(minutes=chance.choice([0, 0, 59]))
        moment = chance.choice([f"'{late}'"] * 8 + ["null", "'2099-01-01'"])
        if step == "insert" or (step == "update" and fields.get("append_only")):
            count += 1
            number = count % 7 if fields.get("append_only") else count
            job.change_source(f"insert into $t values ({number}, 0, {moment})")
        elif step == "update":
            job.change_source(
                f"update $t set v = v + 1, at = {moment} where id = {chance.randint(0, count)}"
            )
        elif step == "run":
            job.run()
            assert job.rows() == sorted(
                postgres.run(f"select id, v from {job.source_table}"), key=repr
            )
        else:
            kill_at(site, job, step)
    assert_nothing_left(target)
