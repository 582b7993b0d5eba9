"""Random episodes, written as each tool lays them out, are read back as the same transitions."""

import json
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from offjax import read_log

LIMIT = 9
SEEDS = range(8)


class Episode(NamedTuple):
    obs: np.ndarray  # one more than there are steps
    action: np.ndarray
    reward: np.ndarray
    terminal: bool

    @property
    def end(self):
        return np.arange(len(self.reward)) == len(self.reward) - 1


def random_episodes(seed):
    """Seeds differ in the kind of observation and action, and in whether most steps pay nothing."""
    rng = np.random.default_rng(seed)
    on_a_grid, has_ids, is_sparse = seed & 1, seed & 2, seed & 4
    episodes = []
    for _ in range(48):
        steps = min(2 + rng.geometric(0.2), LIMIT)
        terminal = bool(steps < LIMIT)
        if on_a_grid:
            obs = np.r_[0, rng.integers(1, 30, steps)]
            obs[-1] += 30 * terminal
        else:
            obs = (rng.normal(size=3) + rng.normal(0, 0.1, (steps + 1, 3)).cumsum(0)).round(6)
        action = rng.integers(3, size=steps) if has_ids else rng.normal(size=(steps, 2)).round(6)
        reward = rng.uniform(1, 2, steps).round(6)
        if is_sparse:
            reward *= (np.arange(steps) == steps - 1) & terminal
        episodes.append(Episode(obs, action, reward, terminal))
    return episodes


def columns(e):
    ends = {"terminated": e.end & e.terminal, "truncated": e.end & (not e.terminal)}
    return {"obs": e.obs[:-1], "action": e.action, "reward": e.reward, "next_obs": e.obs[1:]} | ends


def joined(parts):
    parts = list(parts)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def without(log, *names):
    return {name: values for name, values in log.items() if name not in names}


def flat(episodes):
    return joined(
        columns(e) | {"episode": [i] * len(e.end), "step": range(len(e.end))} for i, e in enumerate(episodes)
    )


def frame(episodes):
    return pd.DataFrame({name: values.tolist() for name, values in flat(episodes).items()})


def zero_row(values):
    return np.zeros_like(values[:1])


def with_final_rows(e, action_first, reward_first):
    """A row for each observation, with zeros where there is no action or reward."""
    action, reward = (
        np.concatenate([zero_row(values), values] if first else [values, zero_row(values)])
        for values, first in ((e.action, action_first), (e.reward, reward_first))
    )
    last = np.r_[False, e.end]
    flags = {"is_first": last[::-1], "is_last": last, "is_terminal": last & e.terminal}
    return {"observation": e.obs, "action": action, "reward": reward} | flags


def stream(episodes, mode):
    """One copy of a vector environment."""
    parts = []
    for e, following in zip(episodes, [*episodes[1:], episodes[0]], strict=True):
        part = columns(e)
        if mode == "same-step":
            parts.append(part | {"next_obs": np.concatenate([e.obs[1:-1], following.obs[:1]])})
            continue
        reset = {name: zero_row(values) for name, values in part.items()}
        parts += [part, reset | {"obs": e.obs[-1:], "action": e.action[:1], "next_obs": following.obs[:1]}]
    return joined(parts)


def vector_env(episodes, mode="next-step"):
    """Arrays of shape (step, environment). Copies of the same episodes, in other orders, are as long."""
    streams = [stream(episodes[shift:] + episodes[:shift], mode) for shift in (0, 7, 20)]
    return {name: np.stack([one[name] for one in streams], 1) for name in streams[0]}


def padded(episodes, mode="constant"):
    def pad(values):
        return np.pad(values, [(0, LIMIT - len(values))] + [(0, 0)] * (values.ndim - 1), mode)

    parts = [{name: pad(values) for name, values in columns(e).items()} for e in episodes]
    return {name: np.stack([part[name] for part in parts]) for name in parts[0]}


def mask(episodes):
    return np.array([np.arange(LIMIT) < len(e.reward) for e in episodes])


def two_agents(episodes):
    log = frame(episodes)
    return log.assign(episode=log.episode // 2, agent_id=log.episode % 2).sort_values(["episode", "step"])


def timestamped(episodes):
    log = frame(episodes)
    time = pd.Timestamp("2024-01-30") + pd.to_timedelta(log.episode * 5 + log.step**2, "h")
    return log.drop(columns="step").assign(timestamp=time.astype(str)).sample(frac=1, random_state=0)


def saved(write, name):
    def source(episodes, folder):
        write(episodes, folder / name)
        return folder / name

    return source


def write_rllib(episodes, path):
    """Batches of 50 rows, which cut through episodes."""
    names = {"episode": "eps_id", "step": "t", "action": "actions", "next_obs": "new_obs"}
    log = frame(episodes).rename(columns=names)
    batches = (log[at : at + 50].to_dict("list") | {"type": "SampleBatch"} for at in range(0, len(log), 50))
    path.write_text("\n".join(map(json.dumps, batches)))


def write_imitation_npz(episodes, path):
    arrays = joined(
        {"obs": e.obs, "acts": e.action, "rews": e.reward, "terminal": [e.terminal]} for e in episodes
    )
    np.savez(path, **arrays, indices=np.cumsum([len(e.reward) for e in episodes[:-1]]))


def write_imitation_folder(episodes, folder):
    rows = [
        {"obs": e.obs.tolist(), "acts": e.action.tolist(), "rews": e.reward.tolist(), "terminal": e.terminal}
        for e in episodes
    ]
    folder.mkdir()
    (folder / "state.json").write_text("{}")
    table = pa.Table.from_pylist(rows)
    with pa.ipc.new_stream(folder / "data-00000-of-00001.arrow", table.schema) as writer:
        writer.write(table)


def write_lerobot(episodes, folder):
    names = {"obs": "observation.state", "episode": "episode_index", "step": "frame_index"}
    names |= {"reward": "next.reward", "terminated": "next.done", "truncated": "next.truncated"}
    log = frame(episodes).drop(columns="next_obs").rename(columns=names)
    for index, rows in log.assign(timestamp=log.frame_index / 30).groupby(log.episode_index // 10):
        (chunk := folder / "data" / f"chunk-{index // 2:03}").mkdir(parents=True, exist_ok=True)
        rows.to_parquet(chunk / f"file-{index % 2:03}.parquet", index=False)


def write_dreamer_folder(episodes, folder):
    folder.mkdir()
    for index, e in enumerate(episodes):
        np.savez(folder / f"{index}.npz", **with_final_rows(e, True, True))


def write_groups(episodes, path):
    with h5py.File(path, "w") as file:
        for index, e in enumerate(episodes):
            file.create_group(f"data/demo_{index}").update(columns(e))


def write_json(shape):
    return lambda episodes, path: path.write_text(json.dumps(shape(episodes)))


def records(episodes):
    return frame(episodes).drop(columns=["episode", "step"]).to_dict("records")


IN_MEMORY = {
    "flat": flat,
    "flags alone": lambda es: without(flat(es), "episode", "step"),
    "shuffled": lambda es: frame(es).sample(frac=1, random_state=0),
    "shuffled timestamps": timestamped,
    "unrelated steps": lambda es: frame(es).drop(columns="step").assign(T=lambda log: np.cos(log.index)),
    "two agents": two_agents,
    "discount": lambda es: (
        without(flat(es), "terminated", "truncated") | {"discount": 1.0 - flat(es)["terminated"]}
    ),
    "list of steps": records,
    "list of episodes": lambda es: [columns(e) for e in es],
    "dict of episodes": lambda es: (
        {"obs": [e.obs for e in es], "action": [e.action for e in es]}
        | {"reward": [e.reward for e in es], "terminated": [e.terminal for e in es]}
    ),
    "RLDS": lambda es: joined(with_final_rows(e, False, False) for e in es),
    "Dreamer": lambda es: joined(with_final_rows(e, True, True) for e in es),
    "DreamerV3": lambda es: joined(with_final_rows(e, False, True) for e in es),
    "autoreset": lambda es: stream(es, "next-step"),
    "autoreset, no next_obs": lambda es: without(stream(es, "next-step"), "next_obs"),
    "padded with a mask": lambda es: padded(es) | {"mask": mask(es)},
    "padded with lengths": lambda es: padded(es, "edge") | {"lengths": mask(es).sum(1)},
    "padded, with one flag each": lambda es: (
        without(padded(es), "terminated", "truncated")
        | {"mask": mask(es), "terminal": np.array([e.terminal for e in es])}
    ),
    "padded with zeros": padded,
    "padded with the last row": lambda es: padded(es, "edge"),
}
IN_FILES = {
    "CSV": saved(lambda es, path: frame(es).to_csv(path), "log.csv"),
    "Feather": saved(lambda es, path: frame(es).to_feather(path), "log.feather"),
    "partitioned": saved(lambda es, path: frame(es).to_parquet(path, partition_cols=["episode"]), "log"),
    **{
        f"JSON {orient}": saved(
            lambda es, path, orient=orient: frame(es).to_json(path, orient=orient), "log.json"
        )
        for orient in ("records", "columns", "index", "split", "table")
    },
    "JSON of lists": saved(write_json(lambda es: frame(es).to_dict("list")), "log.json"),
    "JSON of episodes": saved(write_json(lambda es: [{"steps": records([e])} for e in es]), "log.json"),
    "RLlib": saved(write_rllib, "log.json"),
    "imitation NPZ": saved(write_imitation_npz, "log.npz"),
    "imitation folder": saved(write_imitation_folder, "demos"),
    "Dreamer folder": saved(write_dreamer_folder, "episodes"),
    "HDF5 groups": saved(write_groups, "log.hdf5"),
}
VECTOR_ENVS = {
    "by step": vector_env,
    "by environment": lambda es: {name: values.swapaxes(0, 1) for name, values in vector_env(es).items()},
    "taking turns": lambda es: {name: np.concatenate(values) for name, values in vector_env(es).items()},
    "with ids": lambda es: (
        {name: np.concatenate(values) for name, values in without(vector_env(es), "next_obs").items()}
        | {"env_id": np.tile(range(3), len(vector_env(es)["reward"]))}
    ),
}
# These lack the observation after a time limit, and so the step that led to it.
WITHOUT_FINAL_STATES = {
    "D4RL": lambda es, _: without(flat(es), "episode", "step", "next_obs"),
    "same-step autoreset": lambda es, _: stream(es, "same-step"),
    "LeRobot": saved(write_lerobot, "dataset"),
}


def described(obs, action, reward, next_obs, terminated):
    steps = zip(obs, action, reward, next_obs, terminated, strict=True)
    return [np.r_[o, a, r, [] if end else after, end].tolist() for o, a, r, after, end in steps]


def assert_holds(log, episodes, kept=lambda e: slice(None)):
    expected = [described(*list(columns(e).values())[:5])[kept(e)] for e in episodes]
    fields = log.obs, log.action, log.reward, log.next_obs, log.terminated
    found = [
        described(*(field[log.episode == index] for field in fields)) for index in np.unique(log.episode)
    ]
    assert log.audit.guesses == ()
    assert sorted(found) == sorted(expected)


@pytest.mark.parametrize("layout", IN_MEMORY)
def test_layouts_in_memory(layout):
    for episodes in map(random_episodes, SEEDS):
        assert_holds(read_log(IN_MEMORY[layout](episodes)), episodes)


@pytest.mark.parametrize("layout", IN_FILES)
def test_layouts_in_files(tmp_path_factory, layout):
    for episodes in map(random_episodes, (0, 3, 5, 6)):
        assert_holds(read_log(IN_FILES[layout](episodes, tmp_path_factory.mktemp("log"))), episodes)


@pytest.mark.parametrize("layout", VECTOR_ENVS)
def test_vector_environments(layout):
    for episodes in map(random_episodes, SEEDS):
        assert_holds(read_log(VECTOR_ENVS[layout](episodes)), 3 * episodes)


@pytest.mark.parametrize("layout", WITHOUT_FINAL_STATES)
def test_only_a_step_with_no_next_observation_is_lost(tmp_path_factory, layout):
    for episodes in map(random_episodes, SEEDS):
        log = read_log(WITHOUT_FINAL_STATES[layout](episodes, tmp_path_factory.mktemp("log")))
        assert_holds(log, episodes, lambda e: slice(None if e.terminal else -1))
        assert log.audit.mean_total_reward == pytest.approx(np.mean([e.reward.sum() for e in episodes]))
