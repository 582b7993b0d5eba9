"""From a path or a mapping of arrays to a table. Nothing is ever unpickled."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from offjax.data.readers import episode_files
from offjax.data.readers.columns import ColumnMap
from offjax.data.readers.table import Table, gather
from offjax.errors import InputError

LogLike = str | os.PathLike[str] | Mapping[str, Any]

FORMATS = {
    "NPZ": (".npz",),
    "HDF5": (".h5", ".hdf5", ".hdf"),
    "Parquet": (".parquet", ".pq"),
    "JSON Lines": (".jsonl", ".ndjson", ".json"),
    "CSV": (".csv", ".tsv", ".txt"),
}


def read_table(source: LogLike, columns: ColumnMap) -> Table:
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "keys"):
            raise InputError(f"a log is a path or a dict of arrays, not a {type(source).__name__}")
        return gather([name for name in source if isinstance(name, str)], source.__getitem__, columns)
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"there is no file {path}")
    try:
        return _read_folder(path, columns) if path.is_dir() else _read_files([path], columns)
    except InputError:
        raise
    except (ValueError, KeyError, OSError, EOFError, NotImplementedError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())[:300]}") from error


def _format(path: Path) -> str | None:
    name = path.name.lower().removesuffix(".gz")
    return next((kind for kind, suffixes in FORMATS.items() if name.endswith(suffixes)), None)


def _read_folder(folder: Path, columns: ColumnMap) -> Table:
    data = folder / "data" if (folder / "data").is_dir() else folder
    if (data / "main_data.hdf5").exists():
        return _read_hdf5(data / "main_data.hdf5", columns)
    if episodes := {part.parent for part in data.glob("*/part-*") if part.parent.name.isdigit()}:
        return episode_files.read_minari_arrow(episode_files.in_number_order(episodes))
    shards = [path for path in data.iterdir() if _format(path) and path.name != "metadata.json"]
    if {_format(path) for path in shards} not in ({"Parquet"}, {"JSON Lines"}):
        raise InputError(f"{folder} is not a Minari dataset, nor shards of Parquet or of JSON Lines alone")
    return _read_files(episode_files.in_number_order(shards), columns)


def _read_files(paths: list[Path], columns: ColumnMap) -> Table:
    path, kind = paths[0], _format(paths[0])
    if kind is None:
        known = ", ".join(suffix for suffixes in FORMATS.values() for suffix in suffixes)
        raise InputError(f"{path} has none of the endings that offjax reads: {known}")
    if kind == "NPZ":
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            return gather(file.files, file.__getitem__, columns)
    if kind == "HDF5":
        return _read_hdf5(path, columns)
    from offjax.data.readers import tabular_files

    if kind == "CSV":
        return tabular_files.read_csv(path, columns)
    return (tabular_files.read_parquet if kind == "Parquet" else tabular_files.read_json_lines)(
        paths, columns
    )


def _read_hdf5(path: Path, columns: ColumnMap) -> Table:
    import h5py

    with h5py.File(path, "r") as file:
        if any(name.startswith("episode_") and isinstance(file[name], h5py.Group) for name in file):
            return episode_files.read_minari_hdf5(file)
        if "num_episodes" in file and "observations_0" in file:
            return episode_files.read_d3rlpy(file)
        names: list[str] = []
        file.visititems(lambda name, node: names.append(name) if getattr(node, "ndim", 0) else None)
        return gather(names, lambda name: file[name][()], columns)
