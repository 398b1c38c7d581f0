"""Times loads beside dlt and Sling: `python -m benchmarks.side_by_side [REPEATS [WORK…]]`."""

import statistics
from collections import defaultdict
from dataclasses import replace
from functools import cached_property, partial

from benchmarks import peers
from benchmarks.loading import CHILDREN, KEYED, MERGING, PAGING, PARENTS, ROWS, Bench
from benchmarks.orders import COLUMNS, create_orders
from benchmarks.serving import run_alone
from tests.support.memory import Peaks
from tests.support.sources import unique

CHECK = """
    select count(*), sum(id), sum(customer_id), sum(round(cast(amount as numeric) * 100)),
        max(cast(updated_at as timestamptz)), count(note), sum(hashtext(status || ref || note))
    from """
# The last two change the source.
WORKS = ("rest", "parents", "mariadb", "full", "merge")


def url_of(database):
    return database.login.url + "?sslmode=disable" * (database.engine == "postgresql")


class Contest(Bench):
    """Each contender is a table of its own, and a function that loads it."""

    def __init__(self):
        super().__init__()
        self.seconds = defaultdict(lambda: defaultdict(list))
        create_orders(self.source, ROWS)

    def contenders(self, source, merges=False):
        where, fields = {"orders": {"table": "orders"}}, MERGING if merges else KEYED
        app, theirs = self.define(source, self.postgres, where, **fields), unique("peer")
        ends = {"source": url_of(source), "target": url_of(self.postgres)}
        self.postgres.run(f"create schema {theirs}_sling")
        stream = f"{source.login.name}.orders" if source.engine == "mysql" else "public.orders"
        sling = ["--src-conn", "FROM", "--src-stream", stream]
        sling += ["--tgt-conn", "TO", "--tgt-object", f"{theirs}_sling.orders", "--mode"]
        sling += ["incremental", "--primary-key", "id"] if merges else ["full-refresh"]
        sling += ["--update-key", "updated_at"] * merges
        return {
            "dce": (f"{app}_orders", lambda: self.timed(app, "published")),
            "dlt": (f"{theirs}.orders", lambda: peers.dlt(**ends, schema=theirs, merges=merges)),
            "Sling": (
                f"{theirs}_sling.orders",
                lambda: peers.sling(*sling, FROM=ends["source"], TO=ends["target"]),
            ),
        }

    def api_contenders(self, sources):
        app, theirs = self.define(self.api, self.postgres, sources, **KEYED), unique("peer")
        ends, table = {"source": self.api.url, "target": url_of(self.postgres)}, [*sources][-1]
        return {
            "dce": (f"{app}_{table}", lambda: self.timed(app, "published")),
            "dlt": (f"{theirs}.{table}", partial(peers.dlt, **ends, schema=theirs, table=table)),
        }

    def compete(self, work, contenders, check=CHECK, expected=None):
        expected = expected or self.source.run(check + "orders")
        for name, (table, load) in contenders.items():
            self.source.run("checkpoint")
            self.seconds[work][name].append(load())
            assert self.postgres.run(check + table) == expected, name
            self.postgres.run(f"vacuum analyze {table}")  # or the server would, in another's time

    def clear(self, contenders):
        self.postgres.run(f"drop table {', '.join(table for table, _ in contenders.values())}")

    def full(self, repeats):
        for _ in range(repeats):
            self.compete("First full load", contenders := self.contenders(self.source))
            self.change_orders("id % 100 = 0")
            self.compete("The same again, 1% changed", contenders)
            self.clear(contenders)

    def merge(self, repeats):
        self.compete("First load that will merge", contenders := self.contenders(self.source, True))
        for which, condition in {
            "the last tenth": "id > 900000",
            "every tenth": "id % 10 = 0",
        }.items():
            for _ in range(repeats):
                self.change_orders(condition)
                self.compete(f"Merge 100,000 rows, {which}", contenders)
        self.clear(contenders)

    @cached_property
    def _mariadb(self):
        other = self.open("mysql")
        app = self.define(self.source, other, {"orders": {"table": "orders"}}, **KEYED)
        self.timed(app, "published")
        other.run(f"create table orders (primary key (id)) select {COLUMNS} from {app}_orders")
        other.run(f"drop table {app}_orders")
        # One of dlt's drivers can't send the tests' own password, which is not ASCII.
        login = replace(other.login, user=unique("peer"), password=unique("word"))
        other.run(f"grant all on *.* to {login.user} identified by '{login.password}'")
        other.login, self.peaks = login, Peaks()
        return other

    def mariadb(self, repeats):
        for _ in range(repeats):
            self.compete("From MariaDB", contenders := self.contenders(self._mariadb))
            self.clear(contenders)

    def rest(self, repeats):
        orders = {"endpoint": "orders", "records": "data", "pagination": PAGING}
        for _ in range(repeats):
            self.compete("From a REST API", contenders := self.api_contenders({"orders": orders}))
            self.clear(contenders)

    def parents(self, repeats):
        sources = {
            "parents": {"endpoint": "parents"},
            "children": {"endpoint": "children/$project_id$"},
        }
        ids = range(PARENTS * CHILDREN)
        check = "select count(*), sum(id) from ", [(len(ids), sum(ids))]
        for _ in range(repeats):
            self.compete("500 parents", self.api_contenders(sources), *check)

    def report(self):
        for work, contenders in self.seconds.items():
            medians = {name: statistics.median(times) for name, times in contenders.items()}
            ratio = min(s for name, s in medians.items() if name != "dce") / medians["dce"]
            times = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in medians.items())
            print(f"{work}: {times}; {ratio:.1f}x, in {self.peaks}", flush=True)
        self.seconds.clear()
        self.peaks = Peaks()


def main(repeats=3, *works):
    contest = Contest()
    for work in filter((works or WORKS).__contains__, WORKS):
        getattr(contest, work)(repeats)
        contest.report()


if __name__ == "__main__":
    run_alone(main)
