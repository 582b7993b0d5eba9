"""The file that holds saved moments: a NumPy `.npz` archive with a mark that says whose it is."""

import os
import tempfile
import zipfile
from pathlib import Path

import numpy as np

MARK = "offjax_moments_1"


def write_archive(path: str | os.PathLike[str], arrays: dict[str, np.ndarray]) -> None:
    """Write whole or not at all, and never over a file of another kind."""
    path = Path(path)
    if path.exists() and not _is_marked(path):
        raise FileExistsError(
            f"{path} exists and does not hold saved moments; remove it or choose another name"
        )
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "moments.npz")
        np.savez(draft, allow_pickle=False, **arrays, **{MARK: np.ones(())})
        draft.replace(path)


def read_archive(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    with open(path, "rb") as file:
        if not _is_marked(Path(path)):
            raise ValueError(f"{path} was not written by Moments.save, or is damaged")
        with np.load(file) as archive:
            return {name: archive[name] for name in archive if name != MARK}


def _is_marked(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return f"{MARK}.npy" in archive.namelist()
