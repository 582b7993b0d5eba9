"""Fitted action values, which can be called, saved and loaded."""

import dataclasses
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from offjax.data.distinct import index_in
from offjax.errors import InputError
from offjax.features.feature_map import Features
from offjax.features.fourier import FourierMap, FourierParams
from offjax.spaces import Box, Listed

FORMAT_VERSION = 1
BATCH_ROWS = 1 << 14


@dataclasses.dataclass(frozen=True)
class TableQ:
    """Q by look-up. It is NaN for a pair that the log never shows."""

    states: np.ndarray
    actions: np.ndarray
    pairs: np.ndarray  # rows of (place in states, place in actions)
    values: np.ndarray

    def __call__(self, obs: Any, action: Any) -> np.ndarray:
        obs, action = _batch(obs, action, self.states[0].size + self.actions[0].size)
        found = index_in(
            self.pairs, np.stack([index_in(self.states, obs), index_in(self.actions, action)], 1)
        )
        return np.where(found >= 0, self.values[found], np.nan)

    def save(self, path: str | os.PathLike[str]) -> None:
        _save(path, "table", vars(self))


@dataclasses.dataclass(frozen=True)
class FourierFeatures:
    """A fitted Fourier map with its linear terms. `levels` is None for continuous actions."""

    params: FourierParams
    levels: np.ndarray | None

    @property
    def inputs(self) -> int:
        """The numbers in an observation and an action together."""
        one_hot = 0 if self.levels is None else len(self.levels) + 1 - self.levels[0].size
        return len(self.params.centre) - one_hot

    def __call__(self, obs: np.ndarray, action: np.ndarray) -> np.ndarray:
        actions = Box(action[0].size) if self.levels is None else Listed(self.levels)
        fourier = FourierMap(actions, obs[0].size, len(self.params.phases), linear=True)
        return fourier.apply(self.params, obs, action)


@dataclasses.dataclass(frozen=True)
class LinearQ:
    """Q(obs, action) = features(obs, action) @ theta."""

    features: Features
    theta: np.ndarray

    def __call__(self, obs: Any, action: Any) -> np.ndarray:
        inputs = self.features.inputs if isinstance(self.features, FourierFeatures) else None
        obs, action = _batch(obs, action, inputs)
        parts = (slice(at, at + BATCH_ROWS) for at in range(0, len(obs), BATCH_ROWS))
        rows = (np.asarray(self.features(obs[part], action[part])) for part in parts)
        return np.concatenate([phi.reshape(len(phi), -1) @ self.theta for phi in rows])

    def save(self, path: str | os.PathLike[str]) -> None:
        """A feature function of your own is code, which is not saved: give it to `load_q` again."""
        if isinstance(fourier := self.features, FourierFeatures):
            _save(path, "fourier", fourier.params._asdict() | {"levels": fourier.levels, "theta": self.theta})
        else:
            _save(path, "own", {"theta": self.theta})


FittedQ = TableQ | LinearQ


def load_q(path: str | os.PathLike[str], features: Features | None = None) -> FittedQ:
    """Read what `q.save` wrote."""
    version, kind, arrays = _read(path)
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, but this offjax reads {FORMAT_VERSION}")
    if kind == "table":
        return TableQ(**arrays)
    theta = arrays.pop("theta")
    if kind == "fourier":
        levels = arrays.pop("levels", None)
        return LinearQ(FourierFeatures(FourierParams(**arrays), levels), theta)
    if features is None:
        raise InputError(f"{path} was fitted on your own features; pass them as load_q(path, features)")
    return LinearQ(features, theta)


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Only a saved Q may be overwritten by another."""
    if os.path.lexists(path):
        try:
            _read(path)
        except InputError:
            raise InputError(f"{path} exists and is not a saved Q function; choose another name") from None


def _read(path: str | os.PathLike[str]) -> tuple[int, str, dict[str, Any]]:
    try:
        with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            version, kind = int(file["version"]), str(file["kind"])
            arrays = {name: file[name] for name in file if name not in ("version", "kind")}
    except (KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a saved Q function") from error
    if not {"theta", "pairs"} & set(arrays):
        raise InputError(f"{path} is not a saved Q function")
    return version, kind, arrays


def _save(path: str | os.PathLike[str], kind: str, arrays: dict[str, Any]) -> None:
    check_replaceable(path)
    present = {name: array for name, array in arrays.items() if array is not None}
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as scratch:
        np.savez(partial := Path(scratch, "q.npz"), version=FORMAT_VERSION, kind=kind, **present)
        partial.replace(path)


def _batch(obs: Any, action: Any, inputs: int | None) -> tuple[np.ndarray, np.ndarray]:
    obs, action = np.atleast_1d(obs, action)
    if not len(obs) or len(obs) != len(action) or inputs not in (None, obs[0].size + action[0].size):
        raise InputError(
            f"Q takes batches of observations and actions like the log's, not {obs.shape} and {action.shape}"
        )
    return obs, action
