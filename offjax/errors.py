"""The errors that the command line prints as one line, without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user gave (a config, a file, a function) cannot be used."""


def nearest(name: str, choices: Iterable[str]) -> str:
    """The valid choice most like `name`."""
    return max(
        choices, key=lambda choice: difflib.SequenceMatcher(None, name.lower(), choice.lower()).ratio()
    )


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    return InputError(f"unknown {kind} {name!r}; did you mean {nearest(name, choices)!r}?")


def first_line(error: BaseException) -> str:
    """An error from code that is not offjax's, short enough to go inside a message."""
    return f"{type(error).__name__}: " + str(error).partition("\n")[0]
