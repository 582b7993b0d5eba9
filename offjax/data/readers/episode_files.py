"""Minari's and d3rlpy's layouts, which store each episode by itself."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from offjax.data.readers.table import Table, gather
from offjax.errors import InputError

Episode = dict[str, np.ndarray]
MINARI_COLUMNS = ("observations", "actions", "rewards", "terminations", "truncations")


def in_number_order(names: Iterable[Any]) -> list[Any]:
    """So that episode_2 comes before episode_10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name)))


def read_minari_hdf5(file: Any) -> Table:
    import h5py

    def node(name: str, column: str) -> Any:
        # h5py's high-level look-up costs several times as much as reading a short episode.
        found = h5py.h5o.open(file.id, f"{name}/{column}".encode())
        if not isinstance(found, h5py.h5d.DatasetID):
            return file[name][column]
        values = np.empty(found.shape, found.dtype)
        found.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
        return values

    names = in_number_order(name for name in file if name.startswith("episode_"))
    return _join((name, _from_minari(name, _load_group(name, node))) for name in names)


def read_minari_arrow(folders: Iterable[Path]) -> Table:
    return _join((folder.name, _from_minari(folder.name, _load_folder(folder))) for folder in folders)


def read_d3rlpy(file: Mapping[str, Any]) -> Table:
    def episodes() -> Iterator[tuple[str, Episode]]:
        for index in range(int(file["num_episodes"][()])):
            episode = {name: _load(file[f"{name}_{index}"]) for name in MINARI_COLUMNS[:3]}
            episode["terminated"] = np.zeros(len(episode["rewards"]), bool)
            episode["terminated"][-1:] = file[f"terminated_{index}"][()]
            yield str(index), episode

    return _join(episodes())


def _load(node: Any) -> np.ndarray:
    """The parts of a Dict or Tuple space stand side by side, in the order of their names."""
    if not isinstance(node, Mapping):
        return node[()]
    parts = [_load(node[name]) for name in in_number_order(node)]
    return np.concatenate([part.reshape(len(part), -1) for part in parts], 1)


def _load_group(name: str, node: Callable[[str, str], Any]) -> Episode:
    try:
        return {column: _load(node(name, column)) for column in MINARI_COLUMNS}
    except KeyError as error:
        raise InputError(f"{name} lacks one of {', '.join(MINARI_COLUMNS)}") from error


def _load_folder(folder: Path) -> Episode:
    import pyarrow as pa
    import pyarrow.dataset

    from offjax.data.readers.cells import to_numbers

    def nested(name: str, column: pa.Array) -> Any:
        if not pa.types.is_struct(column.type):
            return to_numbers(name, column)
        return {field.name: nested(name, column.field(field.name)) for field in column.type}

    parts = in_number_order(folder.glob("part-*"))
    rows = pyarrow.dataset.dataset(parts, format=parts[0].suffix[1:]).to_table()
    episode = _load_group(folder.name, lambda _, name: nested(name, rows[name].combine_chunks()))
    # Every column is padded to the length of the observations.
    return {name: values if name == "observations" else values[:-1] for name, values in episode.items()}


def _from_minari(name: str, episode: Episode) -> Episode:
    seen, steps = episode["observations"], len(episode["actions"])
    if len(seen) != steps + 1:
        raise InputError(
            f"episode {name!r} has {steps} actions and {len(seen)} observations, but needs {steps + 1}"
        )
    return episode | {"observations": seen[:-1], "next_observations": seen[1:]}


def _join(episodes: Iterable[tuple[str, Episode]]) -> Table:
    parts: dict[str, list[np.ndarray]] = {}
    for index, (name, episode) in enumerate(episodes):
        steps = len(episode["actions"])
        for column, values in (episode | {"episode": np.full(steps, index)}).items():
            if len(values) != steps:
                raise InputError(f"episode {name!r} has {steps} actions but {len(values)} {column}")
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                row = np.argwhere(~np.isfinite(values))[0, 0]
                raise InputError(f"episode {name!r} has NaN or infinite {column} in row {row}")
            parts.setdefault(column, []).append(values)
    return gather(list(parts), lambda column: np.concatenate(parts.pop(column)), {})
