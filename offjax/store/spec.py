"""What a SPEC names: `file.py:name`, `module:name`, or something that a sweep trained."""

import contextlib
import importlib
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from offjax.errors import InputError, first_line, unknown
from offjax.store.files import digest
from offjax.store.folder import parse_run_spec

_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]) + "/")


def resolve_policy(spec: str, built_in: Collection[str] = (), seed: int | None = None) -> Any:
    """The function, or `spec` itself if it is built in. `seed` picks among a run folder's policies."""
    return _resolve(spec, built_in, "load_policy", seed)


def resolve_features(spec: str, built_in: Collection[str] = (), seed: int | None = None) -> Any:
    return _resolve(spec, built_in, "load_features", seed)


def _resolve(spec: str, built_in: Collection[str], loader: str, seed: int | None) -> Callable[..., Any] | str:
    if spec in built_in:
        return spec
    if run := parse_run_spec(spec):
        from offjax.store import trained

        paired = trained.paired_seed(run.folder, seed) if run.seed is None else run.seed
        return getattr(trained, loader)(run.folder, task=run.task, seed=paired)
    if ":" not in spec:
        kinds = "file.py:function, module:function or a run folder"
        raise InputError(
            f"{unknown('name', spec, built_in)} It may also be {kinds}"
            if built_in
            else f"{spec!r} is not {kinds}"
        )
    return load_spec(spec)


def load_spec(spec: str) -> Any:
    """The object that `spec` names. A file may import its neighbours, as it could if run as a script."""
    place, _, name = spec.rpartition(":")
    if not place or not name.isidentifier():
        raise InputError(f"{spec!r} is not of the form file.py:function or module:function")
    module = _load(place)
    if not hasattr(module, name):
        public = [known for known in vars(module) if not known.startswith("_")]
        raise unknown(f"name in {place}:", name, public) if public else InputError(f"{place} defines nothing")
    return getattr(module, name)


@contextlib.contextmanager
def fresh_imports() -> Iterator[None]:
    """The user's modules that load in here are forgotten after, so the next sweep reads them anew."""
    before, usual = set(sys.modules), sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # cached bytecode misses an edit within the same second
    try:
        yield
    finally:
        sys.dont_write_bytecode = usual
        for name in set(sys.modules) - before:
            if is_users_file(getattr(sys.modules[name], "__file__", None)):
                del sys.modules[name]


def is_users_file(path: str | None) -> bool:
    """Whether a file lies outside Python, offjax and the installed packages."""
    if path is None or path.startswith(("<frozen", *_LIBRARIES)):
        return False
    return not {"site-packages", "dist-packages"} & set(Path(path).parts)


def _load(place: str) -> ModuleType:
    is_file = place.endswith(".py")
    if is_file and not Path(place).is_file():
        raise InputError(f"there is no file {place}")
    folder = str(Path(place).resolve().parent if is_file else Path.cwd())
    sys.path.insert(0, folder)
    try:
        return _run_file(Path(place).resolve()) if is_file else importlib.import_module(place)
    except Exception as error:
        raise InputError(f"importing {place} failed: {first_line(error)}") from error
    finally:
        sys.path.remove(folder)


def _run_file(path: Path) -> ModuleType:
    name = f"offjax_user_{digest(str(path))}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return sys.modules[name]
