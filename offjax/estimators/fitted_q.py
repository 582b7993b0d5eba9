"""Fitted action values as users get them: to be called, saved and loaded."""

import dataclasses
import functools
import os
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from flax.serialization import to_state_dict
from flax.traverse_util import flatten_dict, unflatten_dict

from offjax.errors import InputError
from offjax.estimators.coding import ActionCode, Standardiser
from offjax.estimators.model.columns import Inputs, Outputs
from offjax.estimators.model.ensemble import Ensemble
from offjax.estimators.model.lookahead import Lookahead
from offjax.estimators.q_functions import FourierFeatures, LinearQ, QFunction, TableQ, q_values
from offjax.features.feature_map import Features
from offjax.features.fourier import FourierParams

FORMAT_VERSION = 2
KINDS = ("table", "fourier", "own", "model")

PathLike = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class FittedQ:
    function: QFunction
    # The offset makes Q agree with the value. It is the difference of these two, and is found on first use.
    value: float = 0.0
    start_q: Callable[[], float] = float
    inputs: int = 0  # the numbers in an observation and an action together, if known
    coded: Callable[[Any, Any], tuple[np.ndarray, np.ndarray]] = np.atleast_1d

    @functools.cached_property
    def offset(self) -> float:
        return self.value - self.start_q()

    def __call__(self, obs: Any, action: Any, step: Any = 0) -> np.ndarray:
        """`step` matters only where it is part of the state."""
        obs, action = self.coded(obs, action)
        if not len(obs) or len(obs) != len(action) or self.inputs not in (0, obs[0].size + action[0].size):
            raise InputError(
                f"Q takes observations and actions like the log's, not {obs.shape} and {action.shape}"
            )
        if not isinstance(self.function, LinearQ):
            obs = obs.reshape(len(obs), -1)
        return self.offset + q_values(self.function, obs, action, step)

    def save(self, path: PathLike) -> None:
        """A feature function of your own is code, which is not saved: give it to `load_q` again."""
        check_replaceable(path)
        fields = _fields(self.function) | {"offset": self.offset, "inputs": self.inputs}
        arrays = {name: array for name, array in flatten_dict(fields, sep="/").items() if array is not None}
        with tempfile.TemporaryDirectory(dir=Path(path).parent) as scratch:
            np.savez(partial := Path(scratch, "q.npz"), version=FORMAT_VERSION, **arrays)
            partial.replace(path)


def load_q(path: PathLike, features: Features | None = None) -> FittedQ:
    """Read what `q.save` wrote."""
    version, kind, fields = _read(path)
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, but this offjax reads up to {FORMAT_VERSION}")
    offset, inputs = float(fields.pop("offset", 0)), int(fields.pop("inputs", 0))
    function: QFunction
    if kind == "table":
        function = TableQ(**fields)
    elif kind == "model":
        function = _lookahead(fields["model"])
    elif kind == "fourier":
        params = FourierParams(*(fields[name] for name in FourierParams._fields))
        function = LinearQ(FourierFeatures(params, fields.get("levels")), fields["theta"])
    elif features is None:
        raise InputError(f"{path} was fitted on your own features; pass them as load_q(path, features)")
    else:
        function = LinearQ(features, fields["theta"])
    return FittedQ(function, value=offset, inputs=inputs)


def check_replaceable(path: PathLike) -> None:
    """Only a saved Q may be overwritten by another."""
    if os.path.lexists(path):
        try:
            _read(path)
        except InputError:
            raise InputError(f"{path} exists and is not a saved Q function; choose another name") from None


def _fields(function: QFunction) -> dict[str, Any]:
    if isinstance(function, TableQ):
        return {"kind": "table", **function._asdict()}
    if not isinstance(function, LinearQ):
        return {"kind": "model", "model": to_state_dict(function)}
    if not isinstance(fourier := function.features, FourierFeatures):
        return {"kind": "own", "theta": function.theta}
    return {"kind": "fourier", "theta": function.theta, "levels": fourier.levels, **fourier.params._asdict()}


def _lookahead(fields: dict[str, Any]) -> Lookahead:
    def scaled(record: Any, fields: dict[str, Any], **others: Any) -> Any:
        return record(**fields | {"scale": Standardiser(**fields["scale"])} | others)

    stored, inputs = fields["ensemble"], fields["ensemble"]["inputs"]
    ensemble = Ensemble(
        Inputs(Standardiser(**inputs["obs"]), scaled(ActionCode, inputs["action"]), inputs["longest"]),
        scaled(Outputs, stored["outputs"]),
        list(stored["members"].values()),
        stored["noise"],
    )
    return scaled(Lookahead, fields, ensemble=ensemble)


def _read(path: PathLike) -> tuple[int, str, dict[str, Any]]:
    try:
        with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            version, kind = int(file["version"]), str(file["kind"])
            arrays = {name: file[name] for name in file if name not in ("version", "kind")}
    except (KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a saved Q function") from error
    if kind not in KINDS:
        raise InputError(f"{path} is not a saved Q function")
    return version, kind, unflatten_dict(arrays, sep="/")
