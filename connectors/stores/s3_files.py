"""s3fs, with its memory bounded and its errors sorted."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from os.path import getsize
from typing import Any

from aiobotocore.session import AioSession
from botocore import exceptions as boto
from botocore.loaders import create_loader
from s3fs import S3FileSystem

from connectors.stores.base import Store
from connectors.stores.remote import (
    BLOCK_BYTES,
    CONNECT_SECONDS,
    READ_SECONDS,
    UNCACHED,
    StoreUnavailable,
)
from jobs.errors import StorageError

MAX_PARTS = 10_000
TRY_LATER = ("ConditionalRequestConflict", "OperationAborted", "RequestTimeout")
# Each session would otherwise parse and keep 20 MB of descriptions of the service.
DESCRIPTIONS = create_loader()


@contextmanager
def _errors_sorted() -> Iterator[None]:
    try:
        yield
    except (boto.ConnectionError, boto.HTTPClientError) as error:
        raise StoreUnavailable(f"S3 can't be reached: {error}") from None
    except OSError as error:
        if not isinstance(error.__cause__, boto.ClientError):
            raise
        reply = error.__cause__.response
        code, status = reply["Error"].get("Code"), reply["ResponseMetadata"]["HTTPStatusCode"]
        if code == "NoSuchBucket":  # which must not pass for a missing file
            raise StorageError("The bucket does not exist.") from None
        if status == 429 or (status >= 500 and status != 501) or code in TRY_LATER:
            raise StoreUnavailable(f"S3 says: {error.__cause__}") from None
        raise


class S3Files(S3FileSystem):  # type: ignore[misc]
    retries = 2  # each of which botocore repeats

    async def _call_s3(self, method: str, *args: Any, **kwargs: Any) -> Any:
        try:
            with _errors_sorted():
                reply = await super()._call_s3(method, *args, **kwargs)
        except OSError as error:
            # s3fs knows this only by a detail that some services leave out.
            if "IfNoneMatch" in kwargs and "PreconditionFailed" in str(error.__cause__):
                raise FileExistsError(kwargs["Key"]) from None
            raise
        for refusal in reply.get("Errors", ()):  # a bulk delete answers 200 whatever it did
            raise PermissionError(f"{refusal['Key']} was not removed: {refusal['Code']}")
        return reply

    async def _lsdir(self, *args: Any, **kwargs: Any) -> Any:
        with _errors_sorted():
            return await super()._lsdir(*args, **kwargs)

    def _open(self, *args: Any, **kwargs: Any) -> Any:
        """A result that two processes publish gets a new ETag, but a name keeps its content."""
        file = super()._open(*args, **kwargs)
        file.read_kw.pop("IfMatch", None)
        return file

    async def _mkdir(self, path: str, *args: Any, **kwargs: Any) -> None:
        """Prefixes need no making, and s3fs would make a misspelt bucket."""

    async def _put_file(self, lpath: str, rpath: str, **kwargs: Any) -> None:
        part = max(BLOCK_BYTES, getsize(lpath) // MAX_PARTS + 1)
        await super()._put_file(lpath, rpath, **{"chunksize": part, **kwargs})


def connect(endpoint: str, region: str, keys: Mapping[str, str | None]) -> S3Files:
    configuration = {
        "connect_timeout": CONNECT_SECONDS,
        "read_timeout": READ_SECONDS,
        "retries": {"mode": "standard", "total_max_attempts": 2},
        # Only the connection says where its files go, and not the host's AWS_ENDPOINT_URL.
        "ignore_configured_endpoint_urls": True,
    }
    if endpoint:  # many other services refuse the checksums that Amazon's clients now add
        configuration["request_checksum_calculation"] = "when_required"
    session = AioSession()
    session.register_component("data_loader", DESCRIPTIONS)
    return S3Files(
        session=session,
        endpoint_url=endpoint or None,
        client_kwargs={"region_name": region or None},
        config_kwargs=configuration,
        default_block_size=BLOCK_BYTES,
        max_concurrency=2,
        **keys,
        **UNCACHED,
    )


class S3Store(Store):
    def unfinished(self, prefix: str) -> list[str]:
        return [f"{upload['Bucket']}/{upload['Key']}" for upload in self._uploads(prefix)]

    def abort(self, prefix: str) -> None:
        for upload in self._uploads(prefix):
            with suppress(FileNotFoundError):
                self.fs.call_s3("abort_multipart_upload", **upload)

    def clear(self, folder: str) -> None:
        self.abort(f"{folder}/")
        super().clear(folder)

    def _uploads(self, prefix: str) -> list[dict[str, str]]:
        """Up to 1,000. Without the right to list them, they are left to a lifecycle rule."""
        bucket, _, key = prefix.partition("/")
        try:
            reply = self.fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key)
        except PermissionError:
            return []
        uploads = reply.get("Uploads", ())
        return [{"Bucket": bucket, "Key": it["Key"], "UploadId": it["UploadId"]} for it in uploads]
