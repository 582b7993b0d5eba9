"""A name for a user's function that changes whenever its behaviour may have.

A function that JAX can trace is named by its program, weights included. Any other is named by its code, every
value that the code can reach, and the files that it opens. If neither works, the name is new each time.
"""

import functools
import gc
import hashlib
import logging
import pickle
import secrets
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np

from offjax.errors import first_line
from offjax.store.files import digest
from offjax.store.spec import is_users_file
from offjax.user_function import GENERATORS, UserFunction

_CACHED_FUNCTION = type(functools.cache(int))

log = logging.getLogger("offjax")


def function_fingerprint(function: UserFunction) -> str:
    key = jax.random.key(0)
    if function.traceable and (program := program_fingerprint(function, key, *function.probe)):
        return program
    files = _files_opened_by(lambda: function(key, *function.probe))
    # Its answers catch some of what compiled code may read unseen.
    answers = None if function.draws_its_own_noise else function.answers
    return digest(value_fingerprint(function.name, function.function), files, answers)


def program_fingerprint(function: Callable[..., Any], *example: Any) -> str | None:
    """None if the program is not all there is: it calls back to Python, or its constants lie elsewhere."""
    traced = jax.jit(lambda *args: function(*args)).trace(*example)
    text = (
        traced.lower(lowering_platforms=("cpu",)).as_text() if "callback" not in str(traced.jaxpr) else None
    )
    return None if text is None or "jax.const" in text else digest(text.encode())


def value_fingerprint(name: str, value: Any) -> str:
    total = hashlib.sha256()
    describer = _Describer(SimpleNamespace(write=total.update))
    try:
        describer.dump(value)
    except Exception as error:  # each type refuses pickling in its own way
        log.warning(
            "offjax cannot tell if %s has changed (%s), so it reuses none of its work.",
            name,
            first_line(error),
        )
        return secrets.token_hex(8)
    versions = {
        library: str(getattr(sys.modules.get(library), "__version__", "")) for library in describer.libraries
    }
    return digest(total.digest(), versions)


class _Describer(pickle.Pickler):
    """Pickles the user's code by value, and libraries by name. What it writes is only ever hashed."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, 4)
        self.libraries: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        parts = self._parts(value)
        # As the items of a list, so that a value may refer to itself.
        return NotImplemented if parts is None else (list, (), None, iter(parts))

    def _parts(self, value: Any) -> list[Any] | None:
        if type(value) in GENERATORS:  # where its stream has got to does not change the distribution
            return ["noise"]
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_exceptiontable]
        if isinstance(value, ModuleType):
            if is_users_file(getattr(value, "__file__", None)):
                return [item for item in vars(value).items() if not item[0].startswith("__")]
            self.libraries.add(value.__name__.partition(".")[0])
            return [value.__name__]
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, jax.Array) or hasattr(type(value), "detach"):
            return [_numbers(value)]
        if isinstance(value, _CACHED_FUNCTION):  # it may answer from what it loaded earlier
            return [value.__wrapped__, *(held for held in gc.get_referents(value) if isinstance(held, dict))]
        # A jitted function, or a static method.
        return [value.__wrapped__] if callable(value) and hasattr(value, "__wrapped__") else None

    def _definition(self, value: Any) -> list[Any] | None:
        home = sys.modules.get(value.__module__)
        installed = (
            home and value.__module__ != "__main__" and not is_users_file(getattr(home, "__file__", None))
        )
        if installed and "<" not in value.__qualname__:
            self.libraries.add(value.__module__.partition(".")[0])
            return None
        if isinstance(value, type):
            members = [
                item
                for item in vars(value).items()
                if not item[0].startswith(("__", "_abc")) or callable(item[1])
            ]
            return [value.__bases__, members]
        names = sorted(set(_names_in(value.__code__)))
        used = [(name, value.__globals__.get(name, sys.modules.get(name))) for name in names]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), cells, used]


def _numbers(array: Any) -> np.ndarray:
    if not isinstance(array, jax.Array):  # a PyTorch tensor
        return np.asarray(array.detach().cpu())
    return np.asarray(
        jax.random.key_data(array) if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key) else array
    )


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


_watching = threading.local()


def _note_open(event: str, args: tuple[Any, ...]) -> None:
    if (
        event == "open"
        and hasattr(_watching, "paths")
        and not isinstance(args[0], int)
        and args[1] in ("r", "rb", None)
    ):
        _watching.paths.append(args[0])


sys.addaudithook(_note_open)


def _files_opened_by(call: Callable[[], Any]) -> list[bytes]:
    paths: list[Any] = []
    _watching.paths = paths
    try:
        call()
    finally:
        del _watching.paths
    files = [Path(path) for path in paths if not isinstance(path, bytes)]
    return [file.read_bytes() for file in files if is_users_file(str(file)) and file.is_file()]
