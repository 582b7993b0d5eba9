"""What every command does around its work."""

import contextlib
import os
import sys
from collections.abc import Iterator

import typer

from offjax.errors import InputError


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    """Bad input and failing disks end the command with one line and status 2, not a traceback."""
    try:
        yield
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(2) from None


def keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache unless the user has set it. Call before JAX is imported."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.join(home, "offjax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
