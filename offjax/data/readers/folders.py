"""Folders: Minari's and LeRobot's datasets, and any files that are parts of one log."""

import dataclasses
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from offjax.data.readers.cells import is_list, to_arrow, to_cells
from offjax.data.readers.raw import Ragged, RawColumns, in_number_order
from offjax.errors import InputError

Reader = Callable[[Path], RawColumns]


def read_folder(folder: Path, kind_of: Callable[[Path], str | None], read: Reader) -> RawColumns:
    data = folder / "data" if (folder / "data").is_dir() else folder
    if (data / "main_data.hdf5").exists():
        return read(data / "main_data.hdf5")
    if episodes := {part.parent for part in data.glob("*/part-*") if part.parent.name.isdigit()}:
        return _from_minari(data, in_number_order(episodes), read)
    paths = in_number_order(path for path in data.rglob("*") if kind_of(path) and _is_data(path, data))
    # Beside files of another kind, JSON and text files only describe them.
    paths = [path for path in paths if path.suffix not in (".json", ".txt")] or paths
    if len(kinds := {kind_of(path) for path in paths}) != 1:
        held = " and ".join(sorted(map(str, kinds))) or "no files that offjax reads"
        raise InputError(f"{folder} must be a dataset or hold files of one format, but holds {held}")
    return _joined(
        [(str(path.relative_to(data)), _with_partitions(read(path), path, data)) for path in paths]
    )


def _is_data(path: Path, folder: Path) -> bool:
    hidden = any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    return path.is_file() and not hidden and path.name != "metadata.json"


def _with_partitions(shard: RawColumns, path: Path, folder: Path) -> RawColumns:
    """A subfolder named `episode=3` stands for a column."""
    fixed = dict(part.split("=", 1) for part in path.relative_to(folder).parts[:-1] if "=" in part)

    def load(name: str) -> Any:
        if name in shard.names:
            return shard.load(name)
        return pa.repeat(fixed[name], len(shard.load(shard.names[0])))

    return dataclasses.replace(shard, names=list(dict.fromkeys([*shard.names, *fixed])), load=load)


def _joined(shards: list[tuple[str, RawColumns]]) -> RawColumns:
    """Columns are matched by name, in whatever order each file has them."""
    if len(shards) == 1:
        return shards[0][1]
    names = list(dict.fromkeys(name for _, shard in shards for name in shard.names))
    marks = {shard.decimal_mark for _, shard in shards} - {None}
    if len(marks) > 1:
        raise InputError("some of the files have decimal points and others decimal commas")
    file_rows: dict[str, int] = {}
    # An array file holds a whole run of steps, and may have one more observation than actions.
    are_runs = shards[0][0].endswith((".npz", ".h5", ".hdf5", ".hdf"))

    def load(name: str) -> Any:
        if lacking := [file for file, shard in shards if name not in shard.names]:
            raise InputError(f"column {name!r} is missing from {lacking[0]}")
        parts = {file: shard.load(name) for file, shard in shards}
        file_rows.update({file: len(part) for file, part in parts.items() if not are_runs})
        return _concatenated(list(parts.values()), are_runs)

    mark, run_names = next(iter(marks), None), [file for file, _ in shards if are_runs]
    return RawColumns(names, load, decimal_mark=mark, run_names=run_names, file_rows=file_rows)


def _concatenated(parts: list[Any], as_runs: bool = False) -> Any:
    if all(isinstance(part, Ragged) for part in parts):
        values = _concatenated([part.values for part in parts])
        return Ragged(values, np.concatenate([part.lengths for part in parts]))
    if all(isinstance(part, np.ndarray) for part in parts):
        if not parts[0].ndim:
            return np.stack(parts)
        return Ragged.of(parts) if as_runs else np.concatenate(parts)
    arrays = [_as_arrow(part) for part in parts]
    try:
        tables = [pa.table({"cells": array}) for array in arrays]
        return pa.concat_tables(tables, promote_options="permissive")["cells"]
    except pa.ArrowException:  # one file's column has text where another's has only numbers
        return pa.chunked_array([array.cast(pa.large_string()) for array in arrays])


def _as_arrow(part: Any) -> pa.Array:
    if isinstance(part, Ragged):
        return pa.LargeListArray.from_arrays(np.append(0, part.lengths.cumsum()), _as_arrow(part.values))
    return to_arrow(part)


def _from_minari(data: Path, folders: list[Path], read: Reader) -> RawColumns:
    episodes = [[read(part) for part in in_number_order(folder.glob("part-*"))] for folder in folders]
    shapes = dict(_shapes(data / "metadata.json"))

    def load(name: str) -> Ragged:
        parts = [to_arrow(_concatenated([part.load(name) for part in episode])) for episode in episodes]
        if not name.startswith("observations"):  # the others are padded to the observations' length
            parts = [part[:-1] for part in parts]
        values = pa.concat_arrays(parts)
        if name in shapes and is_list(values):
            values = to_cells(values).values.reshape(-1, *shapes[name])
        return Ragged(values, np.array([len(part) for part in parts]))

    names, runs = in_number_order(episodes[0][0].names), [folder.name for folder in folders]
    return RawColumns(names, load, run_names=runs, has_final_obs=True)


def _shapes(metadata: Path) -> Iterator[tuple[str, list[int]]]:
    """Arrow holds each space flat, and Minari's metadata has its shape."""

    def within(name: str, space: dict[str, Any]) -> Iterator[tuple[str, list[int]]]:
        parts = space.get("subspaces", {})
        for part, subspace in parts.items() if isinstance(parts, dict) else enumerate(parts):
            yield from within(f"{name}/{part}", subspace)
        if space["type"] == "Box":
            yield name, space["shape"]
        elif space["type"] in ("MultiDiscrete", "MultiBinary"):
            yield name, list(np.shape(space["nvec"]) if "nvec" in space else np.atleast_1d(space["n"]))

    spaces = json.loads(metadata.read_text()) if metadata.exists() else {}
    for name in ("observation", "action"):
        if space := spaces.get(f"{name}_space"):
            yield from within(f"{name}s", json.loads(space))
