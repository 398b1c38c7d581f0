"""The memory that each service's real client adds: `python -m benchmarks.clients`.

Most of the services are stand-ins, so no times are given.
"""

from benchmarks.large_loads import HUGE_ROWS
from benchmarks.loading import AUDIT, KEYED, ROWS, Bench
from benchmarks.orders import create_orders
from benchmarks.serving import Stage, as_file, run_alone
from benchmarks.shapes import huge_values
from tests.support.memory import Peaks

STORES = ("s3", "gcs", "azure", "sftp")
DATABASES = ("snowflake", "bigquery", "mysql", "sqlserver", "oracle")
TABLES = {"huge": HUGE_ROWS, "tenth": ROWS // 10, "million": ROWS, "orders": 10 * ROWS}
# Where a stand-in would take many minutes for more rows.
LARGEST = {"sqlserver": "tenth", "oracle": "tenth", "bigquery": "million", "mysql": "million"}


def report(bench, work, bundle, expected):
    bench.site.load(bundle)
    bench.peaks = Peaks()
    bench.timed(app := bundle["applications"][0]["code"], expected)
    print(f"{work}: {bench.peaks}", flush=True)
    return app


def through_a_database(bench, target, table):
    expected = f"{TABLES[table]} inserted"
    there = bench.bundle(bench.source, target, {"rows": {"table": table}}, **KEYED)
    app = report(bench, f"{table}, to {target.engine}", there, expected)
    source = {"rows": {"table": f"{app}_rows"}}
    back = bench.bundle(target, bench.postgres, source, exclude_columns=AUDIT, **KEYED)
    app = report(bench, f"{table}, from {target.engine}", back, expected)
    bench.postgres.run(f"drop table {app}_rows")


def through_a_store(bench, store, table):
    rows, source = TABLES[table], {"rows": {"table": table}}
    bundle = bench.bundle(bench.source, store, source, **KEYED)
    report(bench, f"{table}, to {store.engine}", bundle, f"{rows} inserted")
    bundle["loads"][0]["source"]["filter"] = "id % 100 > 0"
    report(bench, f"{table}, 1% gone, to {store.engine}", bundle, f"{rows // 100} deleted")
    bundle = bench.bundle(bench.source, bench.postgres, source, **KEYED)
    bundle["loads"][0]["destination"]["staging_connection"] = bench.entries[store]["id"]
    app = report(bench, f"{table}, staged in {store.engine}", bundle, f"{rows} inserted")
    bench.postgres.run(f"drop table {app}_rows")


def deliver_to(bench, store):
    from tests.support.stores import output_settings

    pairs = [(table, form) for table in ("million", "huge") for form in ("json", "parquet")]
    deliveries = {pair: as_file(*pair) for pair in pairs}
    stage = Stage("embedded", bench.source, deliveries, **output_settings(store))
    with stage.serving() as callers:
        for (table, _), caller in callers.items():
            stage.download(caller, TABLES[table])
        print(f"deliveries kept in {store.engine}: {stage.peak_megabytes():.0f} MB", flush=True)


def main():
    bench = Bench()
    create_orders(bench.source, TABLES["orders"])
    bench.source.run(huge_values("huge", HUGE_ROWS))
    for name in ("tenth", "million"):
        bench.source.run(f"create table {name} as select * from orders where id <= {TABLES[name]}")
    for engine in (*STORES, *DATABASES):
        end = bench.open(engine)
        for table in ("huge", LARGEST.get(engine, "orders")):
            (through_a_store if engine in STORES else through_a_database)(bench, end, table)
        if engine in STORES:
            deliver_to(bench, bench.open(engine))


if __name__ == "__main__":
    run_alone(main)
