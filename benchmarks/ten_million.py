"""Time and memory at 10M rows beside 1M: `python -m benchmarks.ten_million [REPEATS]`."""

from benchmarks.orders import create_orders
from benchmarks.serving import OUTPUT_TYPES, Stage, as_file, median, run_alone
from tests.support.sources import PostgresSource

FEW, MANY = 1_000_000, 10_000_000
FORMS = ("synchronous json", *(form for form in OUTPUT_TYPES if form != "xlsx"))  # 1M rows at most


def compare(sources, repeats, forms=FORMS):
    """`sources` are by their numbers of rows."""
    deliveries = {}
    for rows, source in sources.items():
        connection = {"connection": source.entry(sslmode="disable")}
        for form in forms:
            fields = as_file("orders", form) if form in OUTPUT_TYPES else {"query": "table orders"}
            deliveries[form, rows] = fields | connection
    stage = Stage("embedded", sources[FEW], deliveries)
    with stage.serving() as callers:
        for form in forms:
            stage.forget_peaks()
            few = median(repeats, stage.download, callers[form, FEW], FEW)
            many = median(repeats, stage.download, callers[form, MANY], MANY)
            print(
                f"{form}: 1M rows {few:.2f} s, 10M {many:.1f} s, "
                f"{many / MANY / (few / FEW) - 1:+.0%} a row; {stage.peak_megabytes():.0f} MB",
                flush=True,
            )
            if form in ("json", "parquet"):
                seconds, peak = stage.pull(callers[form, MANY], MANY)
                print(f"{form}, dce pull: 10M {seconds:.1f} s; {peak:.0f} MB", flush=True)


def main(repeats=3):
    sources = {rows: PostgresSource() for rows in (FEW, MANY)}
    for rows, source in sources.items():
        create_orders(source, rows)
        source.run("checkpoint")
    compare(sources, repeats)


if __name__ == "__main__":
    run_alone(main)
