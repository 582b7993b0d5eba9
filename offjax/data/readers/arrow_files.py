"""Parquet and Feather, and any other table that Arrow holds."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from offjax.data.readers.cells import is_list, to_arrow
from offjax.data.readers.raw import RawColumns


def read_parquet(path: Path) -> RawColumns:
    """Only the columns that are asked for are read."""
    import pyarrow.parquet

    schema = pyarrow.parquet.read_schema(path)
    leaves = [
        (name, field.name) for field in schema for name, _ in _leaves(field.name, pa.array([], field.type))
    ]

    def load(name: str) -> pa.Array:
        with pyarrow.parquet.ParquetFile(path) as file:
            return from_arrow(file.read([dict(leaves)[name]])).load(name)

    return RawColumns([name for name, _ in leaves], load)


def read_feather(path: Path) -> RawColumns:
    import pyarrow.feather

    with path.open("rb") as file:
        is_stream = file.read(4) == b"\xff" * 4  # as Hugging Face's datasets are saved
    return from_arrow(
        pa.ipc.open_stream(str(path)).read_all() if is_stream else pyarrow.feather.read_table(path)
    )


def from_arrow(table: pa.Table) -> RawColumns:
    leaves = [leaf for pair in zip(table.column_names, table.columns, strict=True) for leaf in _leaves(*pair)]
    return RawColumns([name for name, _ in leaves], dict(leaves).__getitem__)


def _leaves(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """A record's fields are columns of their own, also in a list of records."""
    if pa.types.is_struct(column.type):
        if {field.name for field in column.type} == {"bytes", "path"}:  # Hugging Face's images
            yield name, to_arrow(column).field("bytes")
            return
        for field, part in zip(column.type, column.flatten(), strict=True):
            yield from _leaves(f"{name}/{field.name}", part)
    elif is_list(column) and pa.types.is_struct(column.type.value_type):
        lists = to_arrow(column).cast(pa.large_list(column.type.value_type))
        for path, part in _leaves(name, lists.values):
            yield path, pa.LargeListArray.from_arrays(lists.offsets, part)
    else:
        yield name, column
