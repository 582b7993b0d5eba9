"""Pytrees of arrays through Orbax, as named trees with a checksum."""

import hashlib
import json
import threading
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax.traverse_util import flatten_dict, unflatten_dict

from offjax.store.files import DamagedError, cannot_write

_one_at_a_time = threading.Lock()


def save_tree(path: epath.Path, tree: Any) -> None:
    """Orbax writes to a temporary folder and renames it, so a checkpoint is whole or absent."""
    leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(tree)]
    try:
        with _one_at_a_time, _checkpointer() as checkpointer:
            checkpointer.save(path, _stored(_names(tree), leaves), force=True)
    except (OSError, ValueError) as error:
        raise cannot_write(path, error) from error


def load_tree(path: epath.Path, like: Any, numbered: bool = False) -> Any:
    """NumPy arrays in the structure of `like`, whose leaves need only a shape and a type.

    Format 1 `numbered` its leaves rather than naming them.
    """
    blanks, structure = jax.tree.flatten(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like))
    names: list[Any] = [(str(i),) for i in range(len(blanks))] if numbered else _names(like)
    try:
        return jax.tree.unflatten(structure, _restore(path, names, blanks))
    except DamagedError:
        # Orbax raises alike for a bad file and a bad network. A plain read raises OSError for the second.
        for root, _, files in path.walk(on_error=_raise):
            for name in files:
                (root / name).read_bytes()
        return jax.tree.unflatten(structure, _restore(path, names, blanks))


def _restore(path: epath.Path, names: list[tuple[str, ...]], blanks: list[np.ndarray]) -> list[np.ndarray]:
    try:
        with _one_at_a_time, _checkpointer() as checkpointer:
            stored = flatten_dict(
                checkpointer.restore(path, args=ocp.args.StandardRestore(_stored(names, blanks)))
            )
    except Exception as error:  # Orbax and TensorStore have no common base class
        raise DamagedError(f"the checkpoint {path} is damaged") from error
    leaves = [np.asarray(stored.get(name, blank)) for name, blank in zip(names, blanks, strict=True)]
    if not np.array_equal(stored["checksum",], _checksum(leaves)):
        raise DamagedError(f"the checkpoint {path} is damaged")
    return leaves


def _raise(error: OSError) -> None:
    raise error


def _names(tree: Any) -> list[tuple[str, ...]]:
    paths = (path for path, _ in jax.tree.leaves_with_path(tree))
    return [tuple(jax.tree_util.keystr((key,), simple=True) for key in path) for path in paths]


def _stored(names: list[tuple[str, ...]], leaves: list[np.ndarray]) -> dict[str, Any]:
    # Orbax refuses empty arrays, and simulator states hold some.
    named = {name: leaf for name, leaf in zip(names, leaves, strict=True) if leaf.size}
    return unflatten_dict(named) | {"checksum": _checksum(leaves)}


def _checksum(leaves: list[np.ndarray]) -> np.ndarray:
    each = [hashlib.sha256(leaf.tobytes()).hexdigest() for leaf in leaves]
    return np.frombuffer(hashlib.sha256(json.dumps([each]).encode()).hexdigest()[:16].encode(), np.uint8)


def _checkpointer() -> ocp.Checkpointer:
    # Each host stores its own seeds, so Orbax must not wait for the others.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
