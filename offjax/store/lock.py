"""One job at a time in a run folder."""

import contextlib
import threading
import time
from collections.abc import Iterator

import filelock
from etils import epath

from offjax.errors import InputError
from offjax.store.files import is_bucket, write_atomically

LEASE_SECONDS = 60


def locked(folder: epath.Path) -> contextlib.AbstractContextManager[None]:
    return leased(folder) if is_bucket(folder) else _file_locked(folder)


def _busy(folder: epath.Path, advice: str = "") -> InputError:
    return InputError(f"another job is running in {folder}; wait for it or choose another --out{advice}")


@contextlib.contextmanager
def _file_locked(folder: epath.Path) -> Iterator[None]:
    """The system frees this lock however its holder dies."""
    try:
        held = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise _busy(folder) from None
    with held:
        yield


@contextlib.contextmanager
def leased(folder: epath.Path) -> Iterator[None]:
    """Buckets have no locks, so the holder keeps renewing a time stamp."""
    lease, released = folder / ".lease", threading.Event()
    if lease.exists() and time.time() - float(lease.read_text()) < LEASE_SECONDS:
        raise _busy(folder, f". A killed job holds the folder for {LEASE_SECONDS} s")

    def renew() -> None:
        write_atomically(lease, str(time.time()).encode())

    def keep_renewing() -> None:
        while not released.wait(LEASE_SECONDS / 4):
            renew()

    renew()
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        lease.unlink()
