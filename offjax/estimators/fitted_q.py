"""Fitted action values, which can be called, saved and loaded."""

import dataclasses
import os
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from offjax.data.distinct import index_in
from offjax.errors import InputError
from offjax.estimators.basis import Basis

Features = Callable[[np.ndarray, np.ndarray], Any]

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
class LinearQ:
    """Q(obs, action) = features(obs, action) @ theta."""

    features: Features
    theta: np.ndarray

    def __call__(self, obs: Any, action: Any) -> np.ndarray:
        inputs = None
        if isinstance(basis := self.features, Basis):
            inputs = len(basis.centre)
            inputs += 0 if basis.levels is None else basis.levels[0].size - len(basis.levels) - 1
        obs, action = _batch(obs, action, inputs)
        parts = (slice(at, at + BATCH_ROWS) for at in range(0, len(obs), BATCH_ROWS))
        rows = (np.asarray(self.features(obs[part], action[part])) for part in parts)
        return np.concatenate([phi.reshape(len(phi), -1) @ self.theta for phi in rows])

    def save(self, path: str | os.PathLike[str]) -> None:
        """A feature function of your own is code, which is not saved: give it to `load_q` again."""
        if isinstance(self.features, Basis):
            _save(path, "fourier", vars(self.features) | {"theta": self.theta})
        else:
            _save(path, "own", {"theta": self.theta})


FittedQ = TableQ | LinearQ


def load_q(path: str | os.PathLike[str], features: Features | None = None) -> FittedQ:
    """Read what `q.save` wrote."""
    try:
        with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            arrays = dict(file)
        version, kind = int(arrays.pop("version")), str(arrays.pop("kind"))
    except (KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a saved Q function") from error
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, but this offjax reads {FORMAT_VERSION}")
    if kind == "table":
        return TableQ(**arrays)
    theta = arrays.pop("theta")
    if kind == "fourier":
        return LinearQ(Basis(**arrays), theta)
    if features is None:
        raise InputError(f"{path} was fitted on your own features; pass them as load_q(path, features)")
    return LinearQ(features, theta)


def _save(path: str | os.PathLike[str], kind: str, arrays: dict[str, Any]) -> None:
    present = {name: array for name, array in arrays.items() if array is not None}
    with open(path, "wb") as file:
        np.savez(file, version=FORMAT_VERSION, kind=kind, **present)


def _batch(obs: Any, action: Any, inputs: int | None) -> tuple[np.ndarray, np.ndarray]:
    obs, action = np.atleast_1d(obs, action)
    if not len(obs) or len(obs) != len(action) or inputs not in (None, obs[0].size + action[0].size):
        raise InputError(
            f"Q takes batches of observations and actions like the log's, not {obs.shape} and {action.shape}"
        )
    return obs, action
