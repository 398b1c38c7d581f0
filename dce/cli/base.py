"""What all commands share: starting Django, and turning errors into exit statuses."""

import atexit
import gc
import getpass
import os
from typing import Any, BinaryIO

import click

from jobs.errors import ConfigurationError, DceError
from jobs.redaction import redact

LARGEST_TABLE = 20_000_000


class Failure(click.ClickException):
    def __init__(self, text: str, status: int) -> None:
        super().__init__(redact(text))
        self.exit_code = status  # type: ignore[misc]


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DceError as error:
            raise Failure(str(error), 2 if isinstance(error, ConfigurationError) else 1) from None
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except OSError as error:
            raise Failure(str(error), 1) from None
        except Exception as error:
            from django.core.exceptions import ValidationError
            from django.db import OperationalError

            if isinstance(error, ValidationError):
                raise Failure(" ".join(error.messages), 2) from None
            if isinstance(error, OperationalError):
                raise Failure(f"The metadata database can't be used: {error}", 1) from None
            raise


def start_django(*, initialised: bool = True) -> None:
    # Imports make many objects and no garbage. Looking for it took a fifth of a small load.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    # Arrow's allocator would keep 30 to 50 MB that it has freed. ALLOCATORS would come too late.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "0")
    import django

    os.environ["DJANGO_SETTINGS_MODULE"] = "dce.settings"
    django.setup()
    if initialised:
        from dce.audit.recording import recording
        from dce.installation import require_initialised

        require_initialised()
        click.get_current_context().with_resource(recording(operator()))


def tell(text: str) -> None:
    """Progress and remarks go to standard error, which leaves standard output to results."""
    click.echo(text, err=True)


def operator() -> str:
    """Who runs this command, for the history."""
    try:
        return f"{getpass.getuser()} (command line)"
    except (KeyError, OSError):
        return f"user {os.getuid()} (command line)"


encoding_option = click.option("--encoding", default="utf-8", help="Such as cp1252 or utf-16.")


def table_text(file: BinaryIO, encoding: str) -> str:
    if len(document := file.read(LARGEST_TABLE + 1)) > LARGEST_TABLE:
        raise ConfigurationError(f"The file must be at most {LARGEST_TABLE} bytes.")
    try:
        return document.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise ConfigurationError(f"The file is not {encoding}. Give its --encoding.") from None
