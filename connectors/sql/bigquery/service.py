"""Calls to BigQuery: repeated where that is safe, kept to the time limit, with our own errors."""

import math
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec
from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError, TransportError
from google.auth.transport.requests import AuthorizedSession
from google.cloud import bigquery
from requests import RequestException
from requests.exceptions import SSLError

from connectors.sql.bigquery import BigQueryEngine
from connectors.sql.bigquery.columns import Page
from jobs.control import WATCH_SECONDS, Control
from jobs.errors import DceError

# Together they outlast the ten seconds in which a table takes five changes.
PAUSES = (0.25, 1, 3, 7)
REQUEST_SECONDS, CANCEL_SECONDS, LONGEST_JOB_SECONDS = 120, 5, 24 * 3600
TOO_FAST = {"rateLimitExceeded", "jobRateLimitExceeded"}
PASSING = {*TOO_FAST, "backendError", "jobBackendError", "internalError", "jobInternalError"}
# A cancelled transaction has the reason invalidQuery, so only its words tell it apart.
COLLISIONS = ("due to concurrent update", "Too many DML statements outstanding")
FAILURES = (exceptions.GoogleAPICallError, GoogleAuthError, RequestException)


class Errors(NamedTuple):
    refused: type[DceError]
    unavailable: type[DceError]


class Service:
    def __init__(self, engine: BigQueryEngine, control: Control, errors: Errors) -> None:
        self.engine, self.control, self._errors = engine, control, errors
        self.project, self.location = engine.name, engine.options.location
        credentials = self._repeating(engine.sign_in)
        self._http = AuthorizedSession(credentials)
        self.client = bigquery.Client(
            self.project,
            credentials,
            self._http,
            self.location,
            client_options={"api_endpoint": engine.endpoint},
        )

    def close(self) -> None:
        self._http.close()

    # Requests

    def call(
        self, method: Callable[..., Any], *arguments: Any, unless: int = 0, **more: Any
    ) -> Any:
        """One of the client's methods. Gives None if the reply has the status `unless`."""
        return self._repeating(
            lambda: method(*arguments, retry=None, timeout=self._patience, **more), unless
        )

    @property
    def _patience(self) -> float:
        return max(min(self.control.seconds_left, REQUEST_SECONDS), 0.01)

    def _repeating(self, request: Callable[[], Any], unless: int = 0) -> Any:
        pauses = iter(PAUSES)
        while True:
            self.control.check()
            try:
                return request()
            except FAILURES as error:
                if getattr(error, "code", None) == unless:
                    return None
                self.control.check()
                if not _may_pass(error):
                    raise self._errors.refused(_words(error)) from None
                if (pause := next(pauses, math.inf)) >= self.control.seconds_left:
                    raise self._errors.unavailable(_words(error)) from None
            self.pause(pause)

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, WATCH_SECONDS))
            self.control.check()

    # Tables

    def reference(self, dataset: str) -> Any:
        return bigquery.DatasetReference(self.project, dataset)

    def table(self, dataset: str, name: str) -> Any:
        return self.call(self.client.get_table, self.reference(dataset).table(name), unless=404)

    def table_names(self, dataset: str) -> list[str]:
        def names(**how: Any) -> list[str]:
            tables = self.client.list_tables(self.reference(dataset), page_size=1000, **how)
            return [table.table_id for table in tables]

        return self.call(names, unless=404) or []

    def remove(self, dataset: str, name: str) -> None:
        self.call(self.client.delete_table, self.reference(dataset).table(name), unless=404)

    # Jobs

    @property
    def seconds_left(self) -> int:
        return math.ceil(max(min(self.control.seconds_left, LONGEST_JOB_SECONDS), 1))

    def query(self, sql: str, parameters: Sequence[Any] = (), *, atomic: bool = True) -> Any:
        return self.run(self._starter(sql, parameters), atomic=atomic)

    def describe(self, sql: str, parameters: Sequence[Any]) -> Any:
        """A dry run, which costs nothing."""
        return self.call(self._starter(sql, parameters, dry_run=True))

    def _starter(self, sql: str, parameters: Sequence[Any], **more: Any) -> Callable[..., Any]:
        # The service's own limit stops a job whose process has died.
        config = bigquery.QueryJobConfig(
            query_parameters=parameters, job_timeout_ms=self.seconds_left * 1000, **more
        )
        if dataset := self.engine.default_dataset:
            config.default_dataset = self.reference(dataset)
        return partial(self.client.query, sql, config, job_retry=None)

    def run(self, start: Callable[..., Any], *, atomic: bool = True) -> Any:
        """The job once it has succeeded. An `atomic` one that fails has changed nothing."""
        pauses = iter(PAUSES if atomic else ())
        while failure := (job := self._finish(start)).error_result:
            self.control.check()
            reason, message = failure.get("reason"), failure.get("message", "")
            if reason not in TOO_FAST or not (pause := next(pauses, 0)):
                may_pass = reason in PASSING or any(words in message for words in COLLISIONS)
                error = self._errors.unavailable if may_pass else self._errors.refused
                raise error(f"BigQuery says: {message}")
            self.pause(pause)
        return job

    def _finish(self, start: Callable[..., Any]) -> Any:
        # The id is ours, so a request that is repeated finds its job and starts no second one.
        job_id, began = f"dce_{uuid.uuid4().hex}", time.monotonic()
        try:
            job = self.call(start, job_id=job_id, unless=409)
            while job is None or job.state != "DONE":
                self.pause(min(0.1 + (time.monotonic() - began) / 10, 2))
                # One that has just been started may not be found at once.
                job = self.call(self.client.get_job, job_id, unless=404)
        except BaseException:
            cancel: Any = self.client.cancel_job
            with suppress(*FAILURES):
                cancel(job_id, retry=None, timeout=CANCEL_SECONDS)
            raise
        return job

    def pages(self, job: Any, row_limit: int | None = None) -> Iterator[Page]:
        """As they are sent, since the client's own rows round JSON numbers and regroup intervals.

        The service bounds each page in bytes. Its rows last until the next is asked for.
        """
        url = f"{self.engine.endpoint}/bigquery/v2/projects/{self.project}/queries/{job.job_id}"
        asked = {"location": self.location, "formatOptions.useInt64Timestamp": "true"}
        rows = 0
        while True:
            asked["maxResults"] = row_limit and row_limit - rows
            page = self._repeating(partial(self._page, url, asked))
            rows += len(page.rows)
            yield page
            page.rows.clear()
            if not page.page_token or rows == row_limit:
                break
            asked["pageToken"] = page.page_token
        if not page.job_complete or rows not in (int(page.total_rows), row_limit):
            raise self._errors.unavailable(f"BigQuery sent {rows} of {page.total_rows} rows.")

    def _page(self, url: str, asked: dict[str, Any]) -> Page:
        reply = self._http.get(url, params=asked, timeout=self._patience)
        if not reply.ok:
            raise exceptions.from_http_response(reply)
        try:
            return msgspec.json.decode(reply.content, type=Page)
        except msgspec.DecodeError:
            raise exceptions.BadGateway("A page of rows could not be read.") from None


def _details(error: Exception) -> dict[str, str]:
    return next((each for each in getattr(error, "errors", ()) if isinstance(each, dict)), {})


def _may_pass(error: Exception) -> bool:
    if isinstance(error, exceptions.GoogleAPICallError):
        status = error.code or 0
        return status in (408, 429, 500, 502, 503, 504) or _details(error).get("reason") in PASSING
    if isinstance(error, GoogleAuthError):
        return isinstance(error, TransportError) or error.retryable
    return "CERTIFICATE_VERIFY_FAILED" not in str(error) or not isinstance(error, SSLError)


def _words(error: Exception) -> str:
    if isinstance(error, GoogleAuthError):
        return f"Signing in to Google failed: {error.args[0]}"
    if isinstance(error, RequestException):
        return f"BigQuery can't be reached: {error}"
    return f"BigQuery says: {_details(error).get('message') or str(error)[:500]}"
