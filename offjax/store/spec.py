"""Users' code, named by a SPEC: `file.py:name` or `module:name`."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from offjax.errors import InputError, unknown
from offjax.store.files import digest

# The neighbours of users' files, as they were when imported.
_texts: dict[Path, bytes] = {}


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


def source_files(spec: str) -> dict[str, bytes]:
    """The text of the module that `spec` names, and of the modules beside it that it imports, in turn."""
    first = Path(_load(spec.rpartition(":")[0]).__file__ or "")
    package_depth = 0 if ".py:" in spec else spec.count(".") + (first.name == "__init__.py")
    return _sources(first, first.parents[package_depth])


def _sources(first: Path, root: Path) -> dict[str, bytes]:
    found, waiting = {}, [first]
    while waiting:
        path = waiting.pop()
        if path.is_file() and (name := path.relative_to(root).as_posix()) not in found:
            found[name] = path.read_bytes()
            if path.suffix == ".py":
                waiting += _imported(found[name], path, root)
    return found


def _imported(source: bytes, path: Path, root: Path) -> Iterator[Path]:
    """Every file under `root` that an import statement in `source` might mean."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level = getattr(node, "level", 0)
            base = path.parents[level - 1] if level else root
            base = base.joinpath(*(getattr(node, "module", None) or "").split("."))
            for module in [base, *(base.joinpath(*alias.name.split(".")) for alias in node.names)]:
                if module.is_relative_to(root) and module != root and module.name != "offjax":
                    yield from (module.with_suffix(".py"), module / "__init__.py")


def _load(place: str) -> ModuleType:
    is_file = place.endswith(".py")
    if is_file and not Path(place).is_file():
        raise InputError(f"there is no file {place}")
    try:
        with _importable(Path(place).resolve().parent if is_file else Path.cwd()):
            return _run_file(Path(place).resolve()) if is_file else importlib.import_module(place)
    except Exception as error:
        raise InputError(f"importing {place} failed: {type(error).__name__}: {error}") from error


def _run_file(path: Path) -> ModuleType:
    # Named by its text and its neighbours', so that no cached module hides an edit.
    sources = _sources(path, path.parent)
    name, source = f"offjax_user_{digest(str(path), sources)}", sources.pop(path.name)
    if name not in sys.modules:
        _forget_if_edited(path.parent, sources)
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _forget_if_edited(root: Path, neighbours: dict[str, bytes]) -> None:
    if any(_texts.get(root / name, text) != text for name, text in neighbours.items()):
        for name in neighbours:
            sys.modules.pop(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
            Path(importlib.util.cache_from_source(str(root / name))).unlink(missing_ok=True)
    _texts.update({root / name: text for name, text in neighbours.items()})


@contextmanager
def _importable(folder: Path) -> Iterator[None]:
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
