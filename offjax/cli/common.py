"""What every command does around its work."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Iterator

import typer

from offjax.errors import InputError


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    """Bad input and failing disks end the command with one line and status 2, not a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack some of the letters in users' names
        sys.stdout.reconfigure(errors="backslashreplace")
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
    # XLA's own cache would come with it, and stops the program where it cannot write.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES", "none")


def set_up_for_sweeps() -> None:
    """Call before JAX is imported."""
    keep_compiled_programs()
    # Each worker thread then runs its programs itself, instead of queueing behind the others.
    os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "false")
    os.environ.setdefault("MUJOCO_GL", "disable")
    # Orbax's threads and JAX's callbacks print tracebacks for failures that the sweep names itself.
    for name in ("absl", "asyncio", "jax._src.callback"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    usual = sys.unraisablehook
    sys.unraisablehook = lambda fault: str(fault.exc_value) == "Event loop is closed" or usual(fault)
