"""Brax and MJX print and warn, as they load, about things that offjax does not use."""

import contextlib
import io
import warnings
from collections.abc import Iterator

# Raised while a step is traced, long after loading.
warnings.filterwarnings("ignore", module=r"mujoco\.mjx")
warnings.filterwarnings("ignore", "overflow encountered in cast", module=r"jax\._src")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield
