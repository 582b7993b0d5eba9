"""Files that are whole or absent, whenever the process dies."""

import contextlib
import hashlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath

Arrays = dict[str, np.ndarray]


class DamagedError(Exception):
    """A stored file is not what was written."""


def is_bucket(path: epath.Path) -> bool:
    return "://" in os.fspath(path)


def absolute(path: str | os.PathLike[str]) -> epath.Path:
    place = epath.Path(path)
    return place if is_bucket(place) else place.expanduser().resolve()


def write_atomically(path: epath.Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.parent / f".{path.name}.partial"
    try:
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise cannot_write(path, error) from error


def cannot_write(path: epath.Path, error: Exception) -> OSError:
    cause = getattr(error, "strerror", None) or str(error).splitlines()[0].rpartition(": ")[2]
    return OSError(f"cannot write {path}: {cause}. Finished work is kept; run the same command again")


def save_arrays(path: epath.Path, arrays: Mapping[str, Any], compress: bool = True) -> None:
    buffer = io.BytesIO()
    (np.savez_compressed if compress else np.savez)(buffer, allow_pickle=False, **arrays)
    write_atomically(path, buffer.getvalue())


def load_arrays(path: epath.Path) -> Arrays:
    """The zip format's checksums catch damage."""
    try:
        with np.load(io.BytesIO(path.read_bytes())) as stored:
            return dict(stored)
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise DamagedError(f"{path} is damaged") from error


def digest(*parts: Any) -> str:
    """A short name for settings, arrays and bytes, which changes when they do."""

    def plain(part: Any) -> Any:
        if hasattr(part, "model_dump"):
            # So that a new setting leaves old names alone. A changed default needs a new stage version.
            return part.model_dump(exclude_defaults=True)
        if isinstance(part, bytes):
            return hashlib.sha256(part).hexdigest()
        array = np.asarray(part)
        if array.dtype == object:
            raise TypeError(f"a {type(part).__name__} has no stable digest")
        return array.dtype.str, array.shape, array.tobytes()

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=plain).encode()).hexdigest()[:16]
