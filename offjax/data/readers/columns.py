"""Which of a file's columns plays which role, by the names that common tools use."""

import fnmatch
import functools
import re
from collections.abc import Iterable, Mapping, Sequence

from offjax.errors import InputError, unknown

ColumnMap = Mapping[str, str | Sequence[str] | None]

# In order of preference. Case, punctuation and a plural s do not count.
ALIASES = {
    role: names.split()
    for role, names in {
        "episode": "episode episode_id eps_id ep_id episode_index trajectory trajectory_id traj_id",
        "env": "env_id env_index env_idx env",
        "agent": "agent_id agent_index agent",
        "step": "step t timestep step_index transition_number frame_index timestamp time datetime date",
        "obs": "obs observation state state_feature context",
        "action": "action act arm",
        "reward": "reward rew next_reward",
        "next_obs": "next_obs next_observation new_obs obs_next next_state next_state_feature",
        "terminated": "terminated terminal termination is_terminal next_terminated",
        "truncated": "truncated timeout truncation next_truncated",
        "done": "done next_done",
        "discount": "discount not_done",
        "first": "is_first episode_start",
        "last": "episode_terminal is_last episode_end",
        "valid": "valid is_valid mask attention_mask filled",
        "length": "length episode_length seq_len",
        "propensity": "propensity propensity_score pscore action_prob action_probability behavior_prob "
        "behaviour_prob logging_prob",
        "log_propensity": "action_logp action_log_prob log_prob logp",
    }.items()
}
REQUIRED = ("obs", "action", "reward")
VECTORS = ("obs", "next_obs", "action")
BANDIT_ROLES = ("obs", "action", "reward", "propensity", "log_propensity")
# Other things go by these roles' names too, so a column that was not given must also behave like one.
LOOSE = ("env", "agent", "step", "discount", "first", "valid", "length")
_TIME = r"(time|date|stamp|\bts|_ts|_at)$"
_NEXT = {"next", "new"}


def assign_roles(
    names: Iterable[str], given: ColumnMap, bandit: bool = False
) -> tuple[dict[str, list[str]], list[str]]:
    """The columns of each role that is present, and what is wrong. The step may have several candidates."""
    names, problems = list(names), []
    for role in given.keys() - ALIASES.keys():
        raise unknown("column role", role, ALIASES)
    roles: dict[str, list[str]] = {}
    wanted = BANDIT_ROLES if bandit else ALIASES
    for role in sorted(wanted, key=lambda role: (role not in given, role == "step")):
        try:
            if role in given:
                roles[role] = named(names, given[role])
            else:
                taken = {name for used in roles.values() for name in used}
                roles[role] = _recognised([name for name in names if name not in taken], role, roles)
        except InputError as error:
            problems.append(str(error))
    if "log_propensity" not in given and ("propensity" in given or roles.get("propensity")):
        roles["log_propensity"] = []
    elif "propensity" not in given and roles.get("log_propensity"):
        roles["propensity"] = []
    if missing := [role for role in REQUIRED[bandit:] if roles.get(role) == []]:
        problems.append(_missing(missing, names))
    twice = {name for used in roles.values() for name in used if names.count(name) > 1}
    problems += [f"two columns are named {name!r}" for name in sorted(twice)]
    return {role: roles[role] for role in ALIASES if roles.get(role)}, problems


def named(names: list[str], wanted: str | Sequence[str] | None) -> list[str]:
    """The columns that a user means by names, prefixes or patterns such as `lab_*`."""
    found = []
    for name in _split(wanted, names) if isinstance(wanted, str) else map(str, wanted or ()):
        matches = [name] if name in names else fnmatch.filter(names, name) if "*" in name else None
        if not (matches := matches or _find(names, name, "obs")):
            raise unknown("column", name, names or [""])
        found += matches
    return found


def unwrapped(names: Sequence[str]) -> dict[str, str]:
    """Each name without the group that holds the whole log, such as `steps/`, mapped to its full name."""
    rewards = {key(alias) for alias in ALIASES["reward"]}
    groups = {name.rpartition("/")[0] for name in names if key(name.rpartition("/")[2]) in rewards}
    if len(groups) != 1 or any(key(name) in rewards for name in names):
        return {name: name for name in names}
    return {name.removeprefix(f"{min(groups)}/"): name for name in names}


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", name.lower())


@functools.lru_cache(1 << 16)
def key(name: str) -> str:
    return "".join(words(name)).removesuffix("s")


def _missing(roles: list[str], names: list[str]) -> str:
    options = " ".join(f"--column {role}=NAME" for role in roles)
    bandit = ", or pass --bandit if each row is one decision with no context" if roles == ["obs"] else ""
    return (
        f"no column holds the {' or the '.join(roles)}; the log has {', '.join(names[:30]) or 'no columns'}. "
        f"Name {'them' if roles[1:] else 'it'} with {options}{bandit}"
    )


def _split(text: str, names: list[str]) -> list[str]:
    """At commas, except those within a column's name."""
    parts, found = text.split(",") if text else [], []
    while parts:
        joined = (size for size in range(len(parts), 1, -1) if ",".join(parts[:size]).strip() in names)
        size = next(joined, 1)
        found.append(",".join(parts[:size]).strip())
        del parts[:size]
    return found


def _recognised(free: list[str], role: str, roles: dict[str, list[str]]) -> list[str]:
    if role == "step":
        usual = [name for alias in ALIASES[role] for name in free if key(name) == key(alias)]
        return list(dict.fromkeys(usual + [name for name in free if re.search(_TIME, name.lower())]))
    if role == "obs":
        free = [name for name in free if not _is_next(name, free)]
    obs = roles.get("obs", [])
    if role == "next_obs" and obs:
        twins = {_without_next(name): name for name in free if _NEXT & set(words(name))}
        if all(key(name) in twins for name in obs):
            return [twins[key(name)] for name in obs]
    found = next(filter(None, (_find(free, alias, role) for alias in ALIASES[role])), [])
    return _in_order_of(obs, found) if role == "next_obs" else found


def _without_next(name: str) -> str:
    return key("".join(word for word in words(name) if word not in _NEXT))


def _is_next(name: str, names: list[str]) -> bool:
    """`obs_x_next` is not a part of the observation, but `obs_next_piece` is."""
    return "next" in words(name) and (_without_next(name) in map(key, names) or key(name) == "obsnext")


def _find(names: list[str], alias: str, role: str) -> list[str]:
    """The column `alias`, or `alias_0`, `alias_1`, ..., or else `alias_x`, `alias_y`, ..."""
    if exact := [name for name in names if key(name) == key(alias)]:
        if len(set(exact)) > 1 and role not in LOOSE:
            raise InputError(f"{' and '.join(exact)} could both be the {role}; use --column {role}=NAME")
        return exact[:1]
    if role not in VECTORS:
        return []
    suffixes = {name: suffix for name in names if (suffix := _suffix(name, alias))}
    if nested := [name for name in suffixes if key(name.partition("/")[0]) == key(alias)]:
        return nested
    numbered = {name: int(rest[0]) for name, rest in suffixes.items() if len(rest) == 1 and rest[0].isdigit()}
    if numbered:
        if len(set(numbered.values())) != max(numbered.values()) - min(numbered.values()) + 1:
            raise InputError(f"a column is missing among {', '.join(numbered)}; use --column {role}=A,B,...")
        return sorted(numbered, key=numbered.__getitem__)
    # `action_prob` and the like are not actions.
    return [] if role == "action" else list(suffixes)


def _suffix(name: str, alias: str) -> list[str]:
    parts = words(name)
    return next((parts[cut:] for cut in range(1, len(parts)) if key("".join(parts[:cut])) == key(alias)), [])


def _in_order_of(obs: list[str], next_obs: list[str]) -> list[str]:
    """Pair `obs_x` with `next_state_x`, by as many of their last words as tell them apart."""
    for count in range(1, 5):
        place = {tuple(words(name)[-count:]): index for index, name in enumerate(obs)}
        if len(place) == len(obs):
            return sorted(next_obs, key=lambda name: place.get(tuple(words(name)[-count:]), 0))
    return next_obs
