"""Brax and MuJoCo print and warn, as they load, about things that offjax does not use."""

import contextlib
import io
import warnings
from collections.abc import Iterator

import mujoco

# Raised while a step is traced, long after loading.
warnings.filterwarnings("ignore", module=r"mujoco\.mjx")
warnings.filterwarnings("ignore", "overflow encountered in cast", module=r"jax\._src")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    usual = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)  # its own handler also drops a log in the working folder
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        mujoco.set_mju_user_warning(usual)
