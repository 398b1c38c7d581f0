"""Times loads of 1M and 10M rows, with their memory: `python -m benchmarks.large_loads`."""

from benchmarks.loading import AUDIT, KEYED, PAGING, ROWS, Bench
from benchmarks.orders import create_orders
from benchmarks.serving import run_alone
from benchmarks.shapes import huge_values
from tests.support.memory import Peaks

TABLE = {"orders": {"table": "orders"}}
API = {"orders": {"endpoint": "orders", "records": "data", "pagination": PAGING}}
HUGE_ROWS = 400


def report(bench, work, app, expected):
    bench.peaks = Peaks()
    seconds = bench.timed(app, expected)
    print(f"{work}: {seconds:.1f} s, {bench.peaks}", flush=True)


def load_each(bench, what, rows, targets, change):
    """Into each target, again with 1% changed, and from DuckDB back into PostgreSQL."""
    apps = {target: bench.define(bench.source, target, TABLE, **KEYED) for target in targets}
    for target, app in apps.items():
        report(bench, f"{what}, to {target.engine}", app, f"{rows} inserted")
    change("id % 100 = 0")
    for target, app in apps.items():
        report(bench, f"{what}, 1% changed, to {target.engine}", app, f"{rows // 100} updated")
        if target.engine == "duckdb" and rows != HUGE_ROWS:  # those take a higher memory_mb
            source = {"orders": {"table": f"{app}_orders"}}
            back = bench.define(target, bench.postgres, source, exclude_columns=AUDIT, **KEYED)
            report(bench, f"{what}, from duckdb", back, f"{rows} inserted")
            bench.postgres.run(f"drop table {back}_orders")
        if target.engine != "folder":
            target.run(f"drop table {app}_orders")
    bench.source.run("drop table orders")


def main():
    bench = Bench()
    targets = [bench.postgres, *map(bench.open, ("sqlite", "duckdb", "folder"))]

    def lengthen(condition):
        bench.source.run(f"update orders set body = body || '.' where {condition}")

    bench.source.run(huge_values("orders", HUGE_ROWS))
    load_each(bench, f"{HUGE_ROWS} values of 1 MB", HUGE_ROWS, targets, lengthen)
    for rows in (ROWS, 10 * ROWS):
        create_orders(bench.source, rows)
        bench.api_total = rows
        app = bench.define(bench.api, bench.postgres, API, **KEYED)
        report(bench, f"{rows:,} rows, from an API", app, f"{rows} inserted")
        bench.postgres.run(f"drop table {app}_orders")
        load_each(bench, f"{rows:,} rows", rows, targets, bench.change_orders)


if __name__ == "__main__":
    run_alone(main)
