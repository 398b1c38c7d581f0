"""Times the loads that no peer is run beside: `python -m benchmarks.loads [REPEATS]`."""

import statistics
import time
from collections import defaultdict

from benchmarks.loading import AUDIT, KEYED, ROWS, Bench
from benchmarks.orders import create_orders
from benchmarks.serving import median, run_alone
from benchmarks.shapes import SHAPES
from tests.support.memory import Peaks

ENGINES = ("sqlite", "duckdb", "mysql", "folder")
SMALL_TABLES = 200


def there_and_back(bench, table, target, **fields):
    """A first load, the same again, a comparison, and a load from that table to PostgreSQL."""
    ((rows,),) = bench.source.run(f"select count(*) from {table}")
    app = bench.define(bench.source, target, {"rows": {"table": table}}, **fields)
    yield "first", bench.timed(app, f"{rows} inserted")
    yield "again", bench.timed(app, f"{rows} read, 0 inserted, 0 updated, 0 deleted")
    yield "verify", bench.timed(app, "agrees", "verify")
    if target.engine == "folder":
        return
    if target is not bench.postgres:
        source = {"rows": {"table": f"{app}_rows"}}
        back = bench.define(target, bench.postgres, source, exclude_columns=AUDIT, **fields)
        yield "back", bench.timed(back, f"{rows} inserted")
        bench.postgres.run(f"drop table {back}_rows")
    target.run(f"drop table {app}_rows")


def report(bench, repeats, table, target, **fields):
    seconds, bench.peaks = defaultdict(list), Peaks()
    for _ in range(repeats):
        for step, taken in there_and_back(bench, table, target, **fields):
            seconds[step].append(taken)
    times = ", ".join(f"{step} {statistics.median(s):.2f} s" for step, s in seconds.items())
    keyless = "" if fields else " without a key"
    print(f"{table}{keyless}, {target.engine}: {times}; {bench.peaks}", flush=True)


def time_small_tables(bench, repeats):
    sources = {f"small_{n}": {"table": f"small_{n}"} for n in range(SMALL_TABLES)}
    for table in sources:
        bench.source.run(f"create table {table} as select * from orders limit 10")
    apps = []

    def importing():
        bundle, start = bench.bundle(bench.source, bench.postgres, sources), time.perf_counter()
        bench.site.load(bundle)
        apps.append(bundle["applications"][0]["code"])
        return time.perf_counter() - start

    print(f"Importing {SMALL_TABLES} loads: {median(repeats, importing):.2f} s")
    for step, expected in {"first": "10 inserted", "again": "0 inserted"}.items():
        seconds = statistics.median(bench.timed(app, expected) for app in apps)
        print(f"{SMALL_TABLES} tables of 10 rows, {step}: {seconds:.2f} s", flush=True)


def time_help(bench):
    start = time.perf_counter()
    bench.site.run("--help")
    return time.perf_counter() - start


def main(repeats=3):
    bench = Bench()
    print(f"dce --help: {median(repeats, time_help, bench):.2f} s")
    create_orders(bench.source, ROWS)
    for creation in SHAPES.values():
        bench.source.run(creation)
    time_small_tables(bench, repeats)
    report(bench, repeats, "orders", bench.postgres)
    for target in (bench.postgres, *map(bench.open, ENGINES)):
        for table in ("orders", *SHAPES):
            report(bench, repeats, table, target, **KEYED)


if __name__ == "__main__":
    run_alone(main)
