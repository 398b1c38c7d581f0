"""What the benchmarks of loads share: an installation on its defaults, its ends, and an API."""

import os
import subprocess
import time
import uuid
from functools import cached_property

import django

from benchmarks.serving import NOT_DEFAULTS
from tests.support.apis import Api, numbered
from tests.support.installation import DCE, Installation
from tests.support.memory import Peaks
from tests.support.sources import PostgresSource

ROWS, PAGE = 1_000_000, 1000
PARENTS, CHILDREN, LATENCY = 500, 20, 0.05
KEYED = {"key_columns": ["id"]}
MERGING = KEYED | {"type": "incremental", "watermark": {"column": "updated_at"}}
AUDIT = ["dt_created", "dt_updated", "dt_filename", "run_id", "run_timestamp", "dt_load_id"]
PAGING = {"type": "offset", "limit": PAGE, "total": "total"}


class Bench:
    def __init__(self, setup="embedded"):
        self.site = Installation(setup)
        for name in NOT_DEFAULTS:
            self.site.variables.pop(name, None)
        self.site.run("init")
        self.entries, self.peaks, self.api_total = {}, Peaks(), ROWS
        self.source, self.postgres = (self.add(PostgresSource(), sslmode="disable") for _ in "ab")

    def add(self, end, **options):
        entry = self.entries[end] = end.entry(**options)
        self.site.load({"format": 1, "connections": [entry]})
        command = ["secret"] if end.password else ["connection", "confirm"]
        self.site.run(*command, entry["code"], stdin=end.password or "")
        for field, value in end.secrets.items():
            self.site.run("secret", entry["code"], field, stdin=value)
        return end

    def open(self, engine):
        os.environ |= self.site.variables | {"DJANGO_SETTINGS_MODULE": "dce.settings"}
        django.setup()
        from tests.engines.profiles import PROFILES

        options = {"tls": "disable"} if engine == "mysql" else {}
        return self.add(PROFILES[engine](self.site), **options)

    @cached_property
    def api(self):
        """Its pages are ready-made, so that the server's own speed counts for little."""
        pages = self.source.run(
            f"select json_agg(o)::text from orders o group by (id - 1) / {PAGE} order by min(id)"
        )
        pages = [text.encode() for (text,) in pages]

        def answer(call):
            if call.path == "/parents":
                return numbered(*range(PARENTS))
            if call.path.startswith("/children"):
                time.sleep(LATENCY)
                first = int(call.path.rpartition("/")[2]) * CHILDREN
                return numbered(*range(first, first + CHILDREN))
            # Beyond the table's end it starts again, with more digits in each id.
            turn, place = divmod(call.number("offset") // PAGE, len(pages))
            page = (
                pages[place].replace(b'"id":', b'"id":%d0000000' % turn) if turn else pages[place]
            )
            return b'{"total": %d, "data": %s}' % (self.api_total, page)

        return self.add(Api(answer))

    def bundle(self, origin, target, sources, **fields):
        """One application with a load for each code and source, into the table `APP_CODE`."""
        app = {"id": str(uuid.uuid4()), "code": f"a{uuid.uuid4().hex[:8]}"}
        loads = [
            {
                "id": str(uuid.uuid4()),
                "code": code,
                "application": app["id"],
                "source": {"connection": self.entries[origin]["id"], **source},
                "destination": {
                    "connection": self.entries[target]["id"],
                    "table": f"{app['code']}_{code}",
                },
                **fields,
            }
            for code, source in sources.items()
        ]
        if "children" in sources:
            loads[1]["type"], loads[1]["source"]["parent"] = "per_parent", loads[0]["id"]
        return {"format": 1, "applications": [app], "loads": loads}

    def define(self, origin, target, sources, **fields):
        self.site.load(bundle := self.bundle(origin, target, sources, **fields))
        return bundle["applications"][0]["code"]

    def timed(self, app, expected, command="load"):
        """The seconds of the whole process. Its memory counts towards `peaks`."""
        self.source.run("checkpoint")
        log = self.site.folder / "command.log"
        with log.open("w") as output:
            start = time.perf_counter()
            process = subprocess.Popen(
                [DCE, command, app], env=self.site.environment, stdout=output, stderr=output
            )
            self.peaks.watch(process)
        seconds = time.perf_counter() - start
        assert process.returncode == 0, log.read_text()
        assert expected in log.read_text(), log.read_text()
        return seconds

    def change_orders(self, condition):
        """Gives those rows another amount, and a time that is later than any other."""
        self.source.run(
            "update orders set amount = amount + 1, updated_at = id * interval '1 second' "
            f"+ (select max(updated_at) from orders) where {condition}"
        )
        self.source.run("vacuum analyze orders")
