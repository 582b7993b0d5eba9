"""A sweep's results on disk."""

import io
import os

import xarray as xr
from etils import epath

from offjax.errors import InputError
from offjax.store.files import write_atomically
from offjax.store.folder import check_format

# These are dimensions only in a sweep that varies them.
OPTIONAL_AXES = ("gamma", "size")
_BY_GAMMA = ("true_value", "true_value_error", "discounted_return", "gap", "gap_error")


def load_results(folder: str | os.PathLike[str]) -> xr.Dataset:
    """The results in a run folder."""
    path = epath.Path(folder) / "results.nc"
    if not path.exists():
        raise InputError(f"{folder} has no results.nc; finish a sweep there first")
    check_format(path.parent)
    try:
        return xr.load_dataset(io.BytesIO(path.read_bytes()), engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is damaged; run the sweep again to rebuild it from its stages") from error


def save_results(results: xr.Dataset, folder: epath.Path) -> None:
    write_atomically(folder / "results.nc", bytes(results.to_netcdf(engine="h5netcdf")))


def squeezed(results: xr.Dataset) -> xr.Dataset:
    return results.squeeze([axis for axis in OPTIONAL_AXES if results.sizes[axis] == 1])


def expanded(results: xr.Dataset) -> xr.Dataset:
    """The results with `gamma` and `size` as dimensions of the variables that depend on them."""
    for axis in OPTIONAL_AXES:
        if axis not in results.dims:
            values, results = [results[axis].item()], results.drop_vars(axis)
            for name, variable in results.data_vars.items():
                if "features" in variable.dims or (axis == "gamma" and name in _BY_GAMMA):
                    results[name] = variable.expand_dims({axis: values})
    return results.transpose("task", "features", "dataset", "seed", "gamma", "size", ...)
