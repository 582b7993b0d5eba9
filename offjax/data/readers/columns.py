"""Which of a file's columns plays which role, by the names that common tools use."""

import re
from collections.abc import Iterable, Mapping, Sequence

from offjax.errors import InputError, unknown

ColumnMap = Mapping[str, str | Sequence[str]]

# In order of preference. Case, punctuation and a plural s do not count.
ALIASES = {
    "episode": ("episode", "episode_id", "eps_id", "ep_id", "episode_index", "trajectory", "trajectory_id"),
    "step": ("step", "t", "timestep", "step_index", "transition_number"),
    "obs": ("obs", "observation", "state", "state_feature"),
    "action": ("action", "act"),
    "reward": ("reward", "rew"),
    "next_obs": ("next_obs", "next_observation", "new_obs", "obs_next", "next_state", "next_state_feature"),
    "terminated": ("terminated", "terminal", "termination", "is_terminal"),
    "truncated": ("truncated", "timeout", "truncation"),
    "done": ("done",),
    "last": ("episode_terminal", "is_last", "episode_end"),
}
REQUIRED = ("obs", "action", "reward")
VECTORS = ("obs", "next_obs", "action")


def assign_roles(names: Iterable[str], given: ColumnMap) -> dict[str, list[str]]:
    """The columns of each role that is present. `given` maps roles to columns or to a prefix of columns."""
    names = list(names)
    for role in given.keys() - ALIASES.keys():
        raise unknown("column role", role, ALIASES)
    roles = {role: _given(names, wanted) for role, wanted in given.items()}
    # next_obs goes first, so that `obs_next` is not taken for a part of `obs`.
    for role in sorted(ALIASES.keys() - given.keys(), key=lambda role: (role != "next_obs", role)):
        free = [name for name in names if not any(name in taken for taken in roles.values())]
        if found := next(filter(None, (_find(free, alias, role) for alias in ALIASES[role])), None):
            roles[role] = found
    for role in REQUIRED:
        if role not in roles:
            raise InputError(
                f"no column holds the {role}; the log has {', '.join(names[:30]) or 'no columns'}. "
                f"Name it with --column {role}=NAME"
            )
    for name in {name for used in roles.values() for name in used if names.count(name) > 1}:
        raise InputError(f"two columns are named {name!r}")
    if "next_obs" in roles and not {"obs", "next_obs"} & given.keys():
        roles["next_obs"] = _in_order_of(roles["obs"], roles["next_obs"])
    return {role: roles[role] for role in ALIASES if role in roles}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", name.lower())


def _key(name: str) -> str:
    return "".join(_words(name)).removesuffix("s")


def _given(names: list[str], wanted: str | Sequence[str]) -> list[str]:
    found = []
    for name in wanted.split(",") if isinstance(wanted, str) else wanted:
        if not (matches := [name] if name in names else _find(names, name, "obs")):
            raise unknown("column", name, names or [""])
        found += matches
    return found


def _find(names: list[str], alias: str, role: str) -> list[str]:
    """The column `alias`, or `alias_0`, `alias_1`, ..., or else `alias_x`, `alias_y`, ..."""
    if exact := [name for name in names if _key(name) == _key(alias)]:
        if len(set(exact)) > 1:
            raise InputError(f"{' and '.join(exact)} could both be the {role}; use --column {role}=NAME")
        return exact[:1]
    if role not in VECTORS:
        return []
    suffixes = {name: suffix for name in names if (suffix := _suffix(name, alias))}
    numbered = {name: int(rest[0]) for name, rest in suffixes.items() if len(rest) == 1 and rest[0].isdigit()}
    if numbered:
        if len(set(numbered.values())) != max(numbered.values()) - min(numbered.values()) + 1:
            raise InputError(f"a column is missing among {', '.join(numbered)}; use --column {role}=A,B,...")
        return sorted(numbered, key=numbered.__getitem__)
    # `action_prob` and the like are not actions.
    return [] if role == "action" else list(suffixes)


def _suffix(name: str, alias: str) -> list[str]:
    words = _words(name)
    return next(
        (words[cut:] for cut in range(1, len(words)) if _key("".join(words[:cut])) == _key(alias)), []
    )


def _in_order_of(obs: list[str], next_obs: list[str]) -> list[str]:
    place = {_words(name)[-1]: index for index, name in enumerate(obs)}
    if len(place) < len(obs):
        return next_obs
    return sorted(next_obs, key=lambda name: place.get(_words(name)[-1], 0))
