"""Memory stays flat as a result grows."""

import hashlib
import sys

import pytest

from deliveries.models import Message
from tests.support.client import http
from tests.support.memory import LIMIT_MEGABYTES, peak_megabytes
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.any_setup,
    pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc"),
]


def peak(site):
    return max(map(peak_megabytes, site.processes("web") + site.processes("worker")))


@pytest.mark.parametrize("output_type", ["csv", "parquet", "xlsx"])
def test_each_output_type_is_written_as_rows_arrive(site, deliver, postgres, output_type):
    query = "select repeat(md5(g::text), 1000) as t from generate_series(1, 10000) g"
    caller = deliver(postgres, query, asynchronous=True, output_type=output_type)
    message = Message.objects.get(pk=caller.start())
    eventually(lambda: not message.row().get().is_unfinished, 120)
    assert message.row().get().rows == 10_000
    caller.grant.delete()
    assert peak(site) < LIMIT_MEGABYTES


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    ("engine", "rows", "query"),
    [
        ("postgres", 2_000_000, "select repeat('x', 200) as t, generate_series(1, 2000000) as n"),
        ("postgres", 400, "select repeat('x', 1000000) as t, generate_series(1, 400) as n"),
        (
            "sqlite",
            400,
            "with s(n) as (select 1 union all select n + 1 from s where n < 400) "
            "select hex(zeroblob(500000)) as t from s",
        ),
    ],
    ids=["many", "wide", "wide-sqlite"],
)
def test_a_result_larger_than_the_limit_passes_through(
    request, site, deliver, engine, rows, query, asynchronous
):
    caller = deliver(request.getfixturevalue(engine), query, asynchronous=asynchronous)
    url = caller.url
    if asynchronous:
        message = Message.objects.get(pk=caller.start())
        eventually(lambda: not message.row().get().is_unfinished, 120)
        url = caller.fetch_url(message.id)
    digest = hashlib.sha256()
    with http.stream("GET", url, headers=caller.headers) as response:
        for piece in response.iter_raw():
            digest.update(piece)
    entry = Message.objects.get(grant_id=caller.grant.id)
    assert (entry.rows, entry.sha256) == (rows, digest.hexdigest())
    assert entry.size == int(response.headers["Content-Length"]) > LIMIT_MEGABYTES * 10**6
    caller.grant.delete()  # and with it the file
    assert peak(site) < LIMIT_MEGABYTES
