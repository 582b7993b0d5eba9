"""One job at a time in a run folder."""

import contextlib
import secrets
import threading
import time
from collections.abc import Iterator

import filelock
from etils import epath

from offjax.errors import InputError
from offjax.store.files import is_bucket, write_atomically

LEASE_SECONDS = 60.0


def locked(folder: epath.Path) -> contextlib.AbstractContextManager[object]:
    """The system frees a file lock however its holder dies. Where there is none, a lease stands in."""
    if is_bucket(folder):
        return leased(folder)
    try:
        return filelock.FileLock(folder / ".lock", fallback_to_soft=False).acquire(blocking=False)
    except filelock.Timeout:
        raise _busy(folder) from None
    except (OSError, NotImplementedError):
        return leased(folder)


def _busy(folder: epath.Path, advice: str = "") -> InputError:
    return InputError(f"another job is running in {folder}; wait for it or choose another --out{advice}")


@contextlib.contextmanager
def leased(folder: epath.Path) -> Iterator[None]:
    """A job writes its claim and only then looks for others, so two can never both find none."""
    claim, released = folder / ".leases" / secrets.token_hex(8), threading.Event()

    def renew() -> None:
        write_atomically(claim, str(time.time()).encode())

    def keep_renewing() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with contextlib.suppress(OSError):  # the next try comes well before the lease lapses
                renew()

    renew()
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        if any(_is_live(other) for other in claim.parent.glob("[!.]*") if other.name != claim.name):
            raise _busy(folder, f". A killed job holds the folder for {LEASE_SECONDS:g} s")
        yield
    finally:
        released.set()
        renewer.join()
        claim.unlink()


def _is_live(claim: epath.Path) -> bool:
    try:
        return time.time() - float(claim.read_text()) < LEASE_SECONDS
    except FileNotFoundError:  # just withdrawn
        return False
