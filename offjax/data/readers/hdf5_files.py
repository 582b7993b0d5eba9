"""HDF5: flat arrays as in D4RL, a group for each episode as in Minari, and d3rlpy's numbered arrays."""

import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from offjax.data.readers.cells import decoded_images
from offjax.data.readers.hdf5_arrays import read_arrays
from offjax.data.readers.raw import Ragged, RawColumns, in_number_order
from offjax.errors import InputError

JPEG_START = b"\xff\xd8\xff\xe0"


def read_hdf5(path: Path) -> RawColumns:
    with h5py.File(path, "r") as file:
        if "num_episodes" in file and "rewards_0" in file:
            return _from_d3rlpy(path, file)
        root = file["data"] if isinstance(file.get("data"), h5py.Group) else file
        links: list[bytes] = []
        root.id.links.iterate(links.append)  # ten times as fast as iterating over the group
        episodes = in_number_order(name.decode() for name in links if re.fullmatch(rb"\D*\d+", name))
        if episodes and isinstance(root[episodes[0]], h5py.Group):
            return _from_groups(path, root, episodes)
        names = _array_names(file)

    def load(name: str) -> np.ndarray:
        with h5py.File(path, "r") as file:
            return _values(file[name])

    return RawColumns(names, load)


def _array_names(group: h5py.Group) -> list[str]:
    """The parts of a Dict or Tuple space come in the order of their names."""
    names: list[str] = []
    group.visititems(lambda name, node: names.append(name) if getattr(node, "ndim", 0) else None)
    return in_number_order(names)


def _values(dataset: h5py.Dataset) -> np.ndarray:
    values = (dataset.asstr() if h5py.check_string_dtype(dataset.dtype) else dataset)[()]
    is_bytes = len(values) and getattr(values[0], "dtype", None) == np.uint8 and values[0].ndim == 1
    if is_bytes and values[0][:4].tobytes() == JPEG_START:
        return decoded_images(frame.tobytes() for frame in values)
    return values


def _from_groups(path: Path, root: h5py.Group, episodes: list[str]) -> RawColumns:
    names, prefix = _array_names(root[episodes[0]]), root.name.rstrip("/")
    is_minari = "terminations" in names and "observations" in root[episodes[0]]

    def load(name: str) -> Any:
        if is_minari and name == "truncations":  # an episode that did not terminate was cut
            return np.ones(len(episodes), bool)
        with h5py.File(path, "r") as file:
            return _joined(file, [f"{prefix}/{episode}/{name}" for episode in episodes])

    return RawColumns(names, load, run_names=episodes, has_final_obs=is_minari)


def _from_d3rlpy(path: Path, file: h5py.File) -> RawColumns:
    count = int(file["num_episodes"][()])
    # A tuple's parts are observations_0_0, observations_0_1, ... in the first episode.
    parts = in_number_order(
        found[1] for name in file if (found := re.fullmatch(r"observations_0_(\d+)", name))
    )
    patterns = {f"observations/{part}": f"observations_{{}}_{part}" for part in parts}
    patterns = patterns or {"observations": "observations_{}"}
    patterns |= {name: f"{name}_{{}}" for name in ("actions", "rewards", "terminated")}

    def load(name: str) -> Any:
        with h5py.File(path, "r") as file:
            paths = [patterns[name].format(index) for index in range(count)]
            return (
                np.array([file[one][()] for one in paths]) if name == "terminated" else _joined(file, paths)
            )

    return RawColumns(list(patterns), load, run_names=[str(index) for index in range(count)])


def _joined(file: h5py.File, paths: list[str]) -> Ragged:
    try:
        first = file[paths[0]]
        if first.dtype.kind not in "biuf" or first.dtype == np.uint8:  # text or images
            return Ragged.of([_values(file[path]) for path in paths])
        return Ragged(*read_arrays(file.filename, paths))
    except KeyError as error:
        raise InputError(
            f"{file.filename} lacks {next(path for path in paths if path not in file)}"
        ) from error
