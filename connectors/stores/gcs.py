"""A bucket in Google Cloud Storage, through gcsfs."""

import os
import re
from functools import partial
from typing import TYPE_CHECKING

from connectors.google_cloud import GoogleEngine
from connectors.stores.base import Store, StoreEngine, store_errors
from connectors.stores.remote import BLOCK_BYTES
from jobs.errors import StorageError

if TYPE_CHECKING:
    from connectors.models import Connection

# In a path, gcsfs reads * ? [ as a pattern and # as a generation.
LOCATION = re.compile(r"[a-z0-9][a-z0-9_.-]+[a-z0-9](/(?!\.\.?(/|$))[^/*?\[\]#\r\n]+)*/?")


class GcsEngine(GoogleEngine, StoreEngine):
    label = "Google Cloud Storage"
    extra = "gcs"
    drivers = ("gcsfs",)
    public_endpoint = "https://storage.googleapis.com"

    def address_errors(self) -> dict[str, str]:
        errors = super().address_errors()
        if not LOCATION.fullmatch(self.address.name.replace("{env}", "env")):
            errors.setdefault("name", "Write bucket or bucket/prefix, without gs:// or * ? [ ] #.")
        return errors

    def open(self) -> Store:
        # Its telemetry would ask the metadata address what kind of host this is.
        os.environ["GCSFS_NO_TELEMETRY"] = "true"
        # The package's default class also calls a gRPC service, whatever the endpoint.
        from gcsfs.core import GCSFileSystem

        files = GCSFileSystem(
            token=self.sign_in(),
            endpoint_url=self.endpoint,
            skip_instance_cache=True,
            use_listings_cache=False,
        )
        files.put_file = partial(files.put_file, chunksize=BLOCK_BYTES)  # or else 50 MB at a time
        return Store(files, self.name.rstrip("/"), "gs")

    def test(self, connection: "Connection") -> str:
        """A prefix with no files is no fault, and a full bucket is not listed to its end."""
        with self.secrets_hidden(), store_errors():
            bucket, _, prefix = (store := self.open()).root.partition("/")
            try:
                store.fs.call("GET", "b/{}/o", bucket, prefix=prefix, maxResults=1)
            except FileNotFoundError:
                raise StorageError(f"There is no bucket {bucket}.") from None
        return f"Connected to {self.label}."
