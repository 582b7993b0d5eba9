"""Pytrees of arrays through Orbax, with a checksum."""

import threading
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from offjax.store.files import DamagedError, cannot_write, digest

_one_at_a_time = threading.Lock()


def save_tree(path: epath.Path, tree: Any) -> None:
    """Orbax writes to a temporary folder and renames it, so a checkpoint is whole or absent."""
    leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(tree)]
    try:
        with _one_at_a_time, _checkpointer() as checkpointer:
            checkpointer.save(path, _stored(leaves), force=True)
    except (OSError, ValueError) as error:
        raise cannot_write(path, error) from error


def load_tree(path: epath.Path, like: Any) -> Any:
    """NumPy arrays in the structure of `like`, whose leaves need only a shape and a type."""
    blanks, structure = jax.tree.flatten(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like))
    try:
        with _one_at_a_time, _checkpointer() as checkpointer:
            stored = checkpointer.restore(path, args=ocp.args.StandardRestore(_stored(blanks)))
    except Exception as error:  # Orbax and TensorStore have no common base class
        raise DamagedError(f"the checkpoint {path} is damaged") from error
    leaves = [np.asarray(stored.get(str(i), blank)) for i, blank in enumerate(blanks)]
    if not np.array_equal(stored["checksum"], _checksum(leaves)):
        raise DamagedError(f"the checkpoint {path} is damaged")
    return jax.tree.unflatten(structure, leaves)


def _stored(leaves: list[np.ndarray]) -> dict[str, np.ndarray]:
    # Orbax refuses empty arrays, and simulator states hold some.
    return {str(i): leaf for i, leaf in enumerate(leaves) if leaf.size} | {"checksum": _checksum(leaves)}


def _checksum(leaves: list[np.ndarray]) -> np.ndarray:
    return np.frombuffer(digest(leaves).encode(), np.uint8)


def _checkpointer() -> ocp.Checkpointer:
    # Each host stores its own seeds, so Orbax must not wait for the others.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
