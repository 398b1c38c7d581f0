"""What every store must do, by itself, as a load's staging area and as the output of deliveries.

A profile may add `wrong_secret` (a field, a value, and words of the refusal), `missing_place`
(a name, and such words), and `port` with `at_port`, which let a test play an outage.
"""

import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from connectors.models import Connection
from connectors.registry import engines
from connectors.sql.files import FileEngine
from connectors.stores import staging
from connectors.stores.base import StoreEngine
from connectors.stores.remote import BLOCK_BYTES
from deliveries import files
from deliveries.models import Message
from deliveries.worker import produce_file
from jobs.control import Control
from jobs.errors import DceError, TransientError
from jobs.models import in_seconds
from tests.engines.profiles import PROFILES
from tests.support import setup
from tests.support.loading import Job
from tests.support.sources import unique
from tests.support.stores import Relay, can_play_outages, output_settings, with_manifest

pytestmark = pytest.mark.any_setup
STORES = [name for name in PROFILES if issubclass(engines[name], StoreEngine)]


def only(condition):
    chosen = [name for name in STORES if condition(PROFILES[name])]
    return pytest.mark.parametrize("profile", chosen, indirect=True)


def is_remote(profile):
    return not issubclass(engines[profile.engine], FileEngine)


@pytest.fixture(params=STORES)
def profile(request, open_engine):
    opened = open_engine(request.param, "staging")
    if reason := opened.gap(request.node.originalname):
        pytest.skip(reason)
    return opened


@pytest.fixture
def store(profile):
    return profile.open()


def connection_to(profile, **overrides):
    return Connection.objects.get(pk=setup.connect(profile, **overrides)["id"])


def refusal(connection):
    with pytest.raises(DceError) as caught:
        connection.test()
    assert not isinstance(caught.value, TransientError)
    return str(caught.value)


def test_an_empty_place_passes_the_connection_test(profile, settings):
    settings.DCE_ENV = "acc"
    connection = connection_to(profile, name=profile.address["name"] + "/{env}")
    assert connection.test() == f"Connected to {profile.engine_type.label}."
    assert connection.make_engine().open().root.endswith("/acc")


@only(lambda profile: hasattr(profile, "wrong_secret"))
def test_a_wrong_secret_is_refused_and_not_shown(profile):
    field, value, words = profile.wrong_secret
    connection = connection_to(profile)
    assert connection.test()  # whose session must not serve the next
    connection.set_secret(field, value)
    complaint = refusal(connection)
    assert words in complaint
    assert value not in complaint


@only(is_remote)
def test_a_missing_bucket_is_refused(profile):
    name, words = getattr(profile, "missing_place", (f"no-{os.urandom(8).hex()}/x", ""))
    assert words in refusal(connection_to(profile, name=name))


@only(can_play_outages)
def test_an_outage_is_not_taken_for_an_empty_store(profile):
    with Relay(profile.port) as relay:
        store = connection_to(profile, **profile.at_port(relay.port)).make_engine().open()
        store.create(path := store.path(unique("t"), "file"), b"x")
        relay.go_down()
        with pytest.raises(TransientError, match="can't be reached"):
            store.fs.find(path.rpartition("/")[0])
        relay.is_up = True
        assert store.fs.cat_file(path) == b"x"
        store.clear(path.rpartition("/")[0])


def test_a_file_is_created_only_once(store):
    folder = store.path(unique("t"))
    store.create(path := f"{folder}/new/manifest.json", b"first")
    with pytest.raises(FileExistsError):
        store.create(path, b"second")
    assert (store.fs.find(folder), store.fs.cat_file(path)) == ([path], b"first")
    store.clear(folder)
    assert store.fs.find(store.root) == []


def test_of_racing_writers_one_wins_and_no_reader_sees_a_part(profile, store):
    path, size = store.path(folder := unique("t"), "file"), 300_000
    rivals = {bytes([n]) * size: profile.open() for n in range(3)}

    def create(content):
        try:
            rivals[content].create(path, content)
        except FileExistsError:
            return None
        return content

    with ThreadPoolExecutor(len(rivals)) as pool:
        races = [pool.submit(create, content) for content in rivals]
        while not all(race.done() for race in races) and not store.fs.exists(path):
            pass
        first_seen = store.fs.cat_file(path)
    assert [race.result() for race in races if race.result()] == [first_seen]
    store.clear(store.path(folder))


def test_a_listing_is_fresh_and_holds_only_its_own_folder(profile, store):
    orders = store.path(unique("orders"))
    paths = [f"{orders}/a b é.json", f"{orders}_2/b", f"{orders}/c"]
    for path in paths[:2]:
        store.fs.pipe_file(path, b"x")
    assert store.fs.ls(orders, detail=False) == paths[:1]
    profile.open().fs.pipe_file(paths[2], b"")
    assert sorted(store.fs.ls(orders, detail=False)) == paths[::2]
    store.clear(orders)
    assert store.fs.find(store.root) == paths[1:2]
    store.clear(f"{orders}_2")


# Staging


@pytest.fixture
def staged(profile, postgres, pg_target):
    table = postgres.table("id int primary key, v text", "1, 'Zoë'", "2, null", "3, ''")
    through = {"staging_connection": setup.shared_connection(profile)["id"]}
    return Job(postgres, table, pg_target, destination=through)


@pytest.fixture
def files_read(monkeypatch):
    """What the store held each time that a load began to read its files back."""
    seen, read = [], staging.StagingArea.read

    def watched(area, paths):
        seen.append(area.store.fs.find(area.store.root))
        return read(area, paths)

    monkeypatch.setattr(staging.StagingArea, "read", watched)
    return seen


def test_a_load_passes_through_and_removes_what_a_crash_left(staged, store, files_read):
    assert staged.run() == (3, 3, 0, 0)
    assert staged.rows() == [(1, "Zoë"), (2, None), (3, "")]
    ((file,),) = files_read
    assert file.endswith(".parquet")
    assert store.fs.find(store.root) == []

    store.fs.pipe_file(file, b"half a file")
    staged.change_source("insert into $t values (4, 'x')")
    assert staged.run()[:2] == (4, 1)
    assert file not in files_read[1]
    assert store.fs.find(store.root) == []


def test_a_failed_load_removes_its_files(staged, store, monkeypatch):
    written = []

    def write_and_lose_one(area, batches, write=staging.StagingArea.write):
        written.extend(write(area, batches))
        area.store.fs.rm_file(written[0])
        return written

    monkeypatch.setattr(staging, "FILE_BYTES", 1)
    monkeypatch.setattr(staging.StagingArea, "write", write_and_lose_one)
    staged.change_source(
        "insert into $t select g, repeat('x', 999) from generate_series(4, 5000) g"
    )
    assert "The store says" in staged.fail()
    assert len(written) > 1
    assert store.fs.find(store.root) == []


def test_a_run_that_was_taken_over_leaves_its_successors_files(profile, store):
    import pyarrow as pa

    connection, batch = connection_to(profile), pa.record_batch({"n": [1]})
    frozen = staging.staging_area(connection, "load", Control())
    late = frozen.__enter__()
    with staging.staging_area(connection, "load", Control()) as area:
        paths = area.write(iter([batch]))
        late.write(iter([batch]))
        frozen.__exit__(None, None, None)
        assert store.fs.find(store.root) == paths
    assert store.fs.find(store.root) == []


# Output. This process plays the worker; test_output_stores.py has a whole installation.


@pytest.fixture
def output(profile, store, settings):
    for name, value in output_settings(profile).items():
        setattr(settings, name, value)
    files.output_folder.cache_clear()
    yield files.output_folder()
    files.output_folder.cache_clear()
    for path in store.fs.find(store.root):
        store.fs.rm_file(path)


@pytest.fixture
def running(deliver, postgres):
    def claim(query="select 1 as a"):
        caller = deliver(postgres, query, asynchronous=True)
        owner = {"grant_id": caller.grant.id, "consumer_name": "shop", "endpoint": caller.path}
        state = {"status": "running", "attempts": 1, "due_at": in_seconds(600)}
        return Message.objects.create(asynchronous=True, **owner, **state)

    return claim


def digest_of(message):
    with files.open_file(message) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@only(is_remote)
@pytest.mark.filterwarnings("ignore:Sending a large body directly")  # aiohttp says so to gcsfs
def test_a_result_of_several_blocks_is_published_read_and_removed(output, store, running):
    message = running("select repeat(md5(g::text), 550) as t from generate_series(1, 1000) g")
    produce_file(message, Control())
    message.refresh_from_db()
    assert store.fs.find(store.root) == with_manifest(
        store.path(f"shop/{message.endpoint}/{message}.json")
    )
    assert (message.size > 2 * BLOCK_BYTES, digest_of(message)) == (True, message.sha256)
    files.remove_file(message, "expired")
    assert store.fs.find(store.root) == []
    with pytest.raises(FileNotFoundError):
        files.open_file(message)


@only(is_remote)
def test_a_result_that_is_published_again_while_it_is_read_arrives_whole(
    output, store, monkeypatch
):
    def published_meanwhile(file, copy, size, real=shutil.copyfileobj):
        monkeypatch.setattr(shutil, "copyfileobj", real)
        copy.write(file.read(10))
        output.publish("late", "result")
        real(file, copy, size)

    content = os.urandom(2 * BLOCK_BYTES + 1)  # S3's tag for it depends on how it was uploaded
    with output.draft("late") as draft:
        draft.write(content)
    with store.fs.open(store.path("result"), "wb") as file:
        file.write(content)
    monkeypatch.setattr(shutil, "copyfileobj", published_meanwhile)
    with output.open("late", "result") as file:
        assert file.read() == content


@only(is_remote)
def test_a_worker_that_lost_its_lease_publishes_nothing(output, store, running):
    message = running()
    message.row().update(attempts=2)
    produce_file(message, Control())
    assert (message.row().get().file, store.fs.find(store.root)) == ("", [])
    message.cancel("The test is over.")


@only(is_remote)
def test_what_a_dead_worker_left_is_served_and_then_settled(output, store, running, monkeypatch):
    message = running()
    with monkeypatch.context() as patch:
        patch.setattr(files, "publish", lambda message: None)
        produce_file(message, Control())
    store.fs.pipe_file(store.path(f".drafts/{message}.0"), b"an earlier attempt")
    message.refresh_from_db()
    assert digest_of(message) == message.sha256
    files.settle_drafts()
    assert store.fs.find(store.root) == with_manifest(store.path(message.file))
    assert digest_of(message) == message.sha256


@only(is_remote)
def test_a_file_that_is_withdrawn_while_it_moves_does_not_stay(output, store, running, monkeypatch):
    message, publish = running(), output.publish

    def withdrawn_meanwhile(draft, path):
        message.row().update(status="withdrawn", file="")
        publish(draft, path)

    monkeypatch.setattr(output, "publish", withdrawn_meanwhile)
    produce_file(message, Control())
    assert (message.row().get().status, store.fs.find(store.root)) == ("withdrawn", [])
