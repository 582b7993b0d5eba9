"""Many small arrays of one HDF5 file, end to end.

Opening an array costs far more than reading a short episode, and HDF5 runs one thread at a time. So a long
list is shared among processes that run this file, which for that reason imports nothing of offjax.
"""

import functools
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np

from offjax.machine import usable_cores

MIN_ARRAYS_PER_PROCESS = 20_000
MAX_PROCESSES = 8


def read_arrays(path: str, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The values, and each array's length."""
    count = min(usable_cores(), MAX_PROCESSES, len(names) // MIN_ARRAYS_PER_PROCESS)
    if count < 2:
        return _read(path, names)
    shares = [names[len(names) * i // count : len(names) * (i + 1) // count] for i in range(count)]
    with ThreadPoolExecutor(count) as pool:
        values, lengths = zip(*pool.map(functools.partial(_read_in_process, path), shares), strict=True)
    return np.concatenate(values), np.concatenate(lengths)


def _read_in_process(path: str, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    command = [sys.executable, "-P", __file__, path]
    done = subprocess.run(command, input="\0".join(names).encode(), capture_output=True, check=False)
    if done.returncode:  # so that the fault is raised here
        return _read(path, names)
    with np.load(io.BytesIO(done.stdout)) as arrays:
        return arrays["values"], arrays["lengths"]


def _read(path: str, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    with h5py.File(path, "r") as file:
        dtype, row_shape = file[names[0]].dtype, file[names[0]].shape[1:]
        kind, row_bytes = h5py.h5t.py_create(dtype), max(1, np.empty(row_shape, dtype).nbytes)
        space, root, parts = functools.cache(h5py.h5s.create_simple), file.id, []
        for name in names:
            # Asking for a shape and a type costs as much again. HDF5 refuses the read if the guess is wrong.
            array = h5py.h5d.open(root, name.encode())
            values = np.empty((array.get_storage_size() // row_bytes, *row_shape), dtype)
            try:
                array.read(space(values.shape), h5py.h5s.ALL, values, kind)
                is_right = dtype.kind in "fb" or array.get_type() == kind  # a fraction would be cut short
            except (OSError, TypeError, ValueError):
                is_right = False
            parts.append(values if is_right else file[name][()])
    return np.concatenate(parts), np.array([len(part) for part in parts])


if __name__ == "__main__":
    found, sizes = _read(sys.argv[1], sys.stdin.buffer.read().decode().split("\0"))
    np.savez(sys.stdout.buffer, values=found, lengths=sizes)
