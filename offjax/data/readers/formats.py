"""From a path or an object in memory to a table. Nothing is ever unpickled."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from offjax.data.readers.columns import ColumnMap
from offjax.data.readers.gather import gather
from offjax.data.readers.objects import from_object
from offjax.data.readers.raw import Ragged, RawColumns
from offjax.data.readers.table import Table
from offjax.errors import InputError

LogLike = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]

FORMATS = {
    "NPZ": (".npz",),
    "HDF5": (".h5", ".hdf5", ".hdf"),
    "Parquet": (".parquet", ".pq"),
    "Feather": (".feather", ".arrow"),
    "JSON": (".json", ".jsonl", ".ndjson"),
    "CSV": (".csv", ".tsv", ".txt"),
}


def read_table(source: LogLike, columns: ColumnMap, bandit: bool, targets: Sequence[str]) -> Table:
    if not isinstance(source, str | os.PathLike):
        return gather(from_object(source), columns, bandit, targets)
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"there is no file {path}")
    try:
        if path.is_dir():
            from offjax.data.readers.folders import read_folder

            raw = read_folder(path, _format, lambda file: _read_file(file, columns, bandit))
        else:
            raw = _read_file(path, columns, bandit)
        return gather(raw, columns, bandit, targets)
    except InputError:
        raise
    except (ValueError, KeyError, OSError, EOFError, NotImplementedError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())[:300]}") from error


def _format(path: Path) -> str | None:
    name = path.name.lower().removesuffix(".gz").removesuffix(".bz2").removesuffix(".zst")
    return next((kind for kind, suffixes in FORMATS.items() if name.endswith(suffixes)), None)


def _read_file(path: Path, columns: ColumnMap, bandit: bool) -> RawColumns:
    from offjax.data.readers import arrow_files, csv_files, hdf5_files, json_files

    match _format(path):
        case "NPZ":
            return _read_npz(path)
        case "HDF5":
            return hdf5_files.read_hdf5(path)
        case "Parquet":
            return arrow_files.read_parquet(path)
        case "Feather":
            return arrow_files.read_feather(path)
        case "JSON":
            return json_files.read_json(path)
        case "CSV":
            return csv_files.read_csv(path, columns, bandit)
    known = ", ".join(suffix for suffixes in FORMATS.values() for suffix in suffixes)
    raise InputError(f"{path} has none of the endings that offjax reads: {known}")


def _read_npz(path: Path) -> RawColumns:
    def load(name: str) -> np.ndarray:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            return file[name]

    with zipfile.ZipFile(path) as file:
        names = [name.removesuffix(".npy") for name in file.namelist()]
    if not {"indices", "acts", "terminal"} <= set(names):
        return RawColumns(names, load)
    # imitation lays its episodes end to end, each with one more observation than actions.
    lengths = np.diff(load("indices"), prepend=0, append=len(load("acts")))
    return RawColumns(
        [name for name in names if name != "indices"],
        lambda name: load(name) if name == "terminal" else Ragged(load(name), lengths + (name == "obs")),
    )
