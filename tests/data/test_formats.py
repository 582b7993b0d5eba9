"""Every format gives the same log, and a broken file a message that names the cause."""

import io
import json

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from PIL import Image

from offjax import InputError, read_log

LENGTHS = [3, 1, 4, 2, 5, 2, 3, 1, 2, 4, 3, 6]
RNG = np.random.default_rng(0)
EPISODES = [
    {
        "observations": RNG.normal(size=(n + 1, 2)).round(4),
        "actions": RNG.integers(3, size=n),
        "rewards": (RNG.normal(size=n) * 2000).round(2),
        "terminations": (np.arange(n) == n - 1) & (index % 2 == 0),
        "truncations": (np.arange(n) == n - 1) & (index % 2 == 1),
    }
    for index, n in enumerate(LENGTHS)
]
FLAT = {
    "episode": np.arange(len(LENGTHS)).repeat(LENGTHS),
    "obs": np.concatenate([e["observations"][:-1] for e in EPISODES]),
    "action": np.concatenate([e["actions"] for e in EPISODES]),
    "reward": np.concatenate([e["rewards"] for e in EPISODES]),
    "next_obs": np.concatenate([e["observations"][1:] for e in EPISODES]),
    "terminated": np.concatenate([e["terminations"] for e in EPISODES]),
    "truncated": np.concatenate([e["truncations"] for e in EPISODES]),
}
WIDE = pd.DataFrame(
    {name: values for name, values in FLAT.items() if values.ndim == 1}
    | {f"{name}_{i}": FLAT[name][:, i] for name in ("obs", "next_obs") for i in range(2)}
)
NESTED = pd.DataFrame({name: values.tolist() for name, values in FLAT.items()})


def assert_is_the_log(
    log, rows=slice(None), names=("obs", "action", "reward", "next_obs", "terminated", "episode")
):
    for name in names:
        np.testing.assert_allclose(getattr(log, name), FLAT[name][rows], rtol=1e-12, err_msg=name)


def write_hdf5(path, arrays):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values
    return path


def write_minari(folder, episodes):
    arrays = {f"episode_{i}/{name}": v for i, episode in enumerate(episodes) for name, v in episode.items()}
    write_hdf5(folder / "data" / "main_data.hdf5", arrays)
    return folder


WRITERS = {
    "log.npz": lambda path: np.savez(path, **FLAT, notes=np.array([{}])),
    "log.h5": lambda path: write_hdf5(path, FLAT | {"version": 1}),
    "log.parquet": NESTED.to_parquet,
    "wide.parquet": WIDE.to_parquet,
    "log.jsonl": lambda path: NESTED.to_json(path, orient="records", lines=True),
    "log.csv": lambda path: WIDE.to_csv(path),
    "log.csv.gz": lambda path: WIDE.to_csv(path),
    "lists.csv": lambda path: NESTED.to_csv(path),
    "numpy.csv": lambda path: NESTED.assign(obs=list(FLAT["obs"])).to_csv(path),
    "reversed.tsv": lambda path: WIDE[WIDE.columns[::-1]].to_csv(path, sep="\t"),
    "named.csv": lambda path: WIDE.assign(episode=[f"user {99 - e}" for e in WIDE.episode]).to_csv(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_log(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_is_the_log(read_log(tmp_path / name))


@pytest.mark.parametrize("source", [FLAT, WIDE, NESTED, NESTED.to_dict("list")])
def test_arrays_frames_and_lists(source):
    assert_is_the_log(read_log(source))


def test_shards_join_in_number_order(tmp_path):
    for index, rows in enumerate(np.array_split(np.arange(len(NESTED)), 12)):
        NESTED.iloc[rows].to_parquet(tmp_path / f"part_{index}.parquet")
    assert_is_the_log(read_log(tmp_path))


def test_minari_hdf5(tmp_path):
    assert_is_the_log(read_log(write_minari(tmp_path, EPISODES)))


@pytest.mark.parametrize("kind", ["arrow", "parquet"])
def test_minari_arrow_drops_its_padding(tmp_path, kind):
    write = pyarrow.feather.write_feather if kind == "arrow" else pyarrow.parquet.write_table
    for index, episode in enumerate(EPISODES):
        columns = {name: np.append(v, v.dtype.type(0)) for name, v in episode.items() if v.ndim == 1}
        (folder := tmp_path / "data" / str(index)).mkdir(parents=True)
        write(
            pa.table(columns | {"observations": episode["observations"].tolist()}), folder / f"part-0.{kind}"
        )
    assert_is_the_log(read_log(tmp_path))


def test_a_missing_observation_names_its_episode(tmp_path):
    short = EPISODES[0] | {"observations": EPISODES[0]["observations"][:-1]}
    with pytest.raises(InputError, match="'episode_1' has 3 actions and 3 observations"):
        read_log(write_minari(tmp_path, [EPISODES[1], short]))


def test_d4rl_and_d3rlpy_lose_only_the_rows_cut_by_time_limits(tmp_path):
    d4rl = {"observations": FLAT["obs"], "actions": FLAT["action"], "rewards": FLAT["reward"][:, None]}
    d4rl |= {"terminals": FLAT["terminated"][:, None] * 1.0, "timeouts": FLAT["truncated"]}
    d3rlpy = {"num_episodes": len(EPISODES)}
    for i, e in enumerate(EPISODES):
        d3rlpy |= {f"observations_{i}": e["observations"][:-1], f"actions_{i}": e["actions"]}
        d3rlpy |= {f"rewards_{i}": e["rewards"][:, None], f"terminated_{i}": e["terminations"][-1]}
    for arrays in (d4rl, d3rlpy):
        log = read_log(write_hdf5(tmp_path / "log.hdf5", arrays))
        assert_is_the_log(log, ~FLAT["truncated"], ("obs", "action", "reward", "terminated"))
        going_on = ~FLAT["truncated"] & ~FLAT["terminated"]
        np.testing.assert_array_equal(log.next_obs[~log.terminated], FLAT["next_obs"][going_on])
        assert list(log.audit.dropped.values()) == [6]
        assert log.episode.max() + 1 == len(log.start_obs) == 10
        assert log.audit.mean_total_reward == pytest.approx(FLAT["reward"].sum() / 12)


SEMICOLONS = WIDE.to_csv(sep=";", decimal=",", index=False)
CLEAN = WIDE.to_csv(index=False)
SPREADSHEETS = {
    "decimal commas": SEMICOLONS,
    "decimal points": WIDE.to_csv(sep=";", index=False),
    "quoted decimal commas": WIDE.to_csv(decimal=",", index=False),
    "capitals": CLEAN.upper(),
    "German": SEMICOLONS.replace("True", "WAHR").replace("False", "FALSCH"),
    "blank rows": "\ufeff" + SEMICOLONS.replace("\n", "\r\n\r\n;;;;;;;;\r\n"),
    "title": "My log, exported\n\n" + CLEAN.replace("next_obs_", "Next Obs ").replace(",", ", "),
    "thousands": WIDE.assign(reward=WIDE.reward.map("{:,.2f}".format)).to_csv(index=False),
}


@pytest.mark.parametrize("kind", SPREADSHEETS)
def test_a_spreadsheet_gives_the_clean_answer(tmp_path, kind):
    (tmp_path / "log.csv").write_bytes(SPREADSHEETS[kind].encode())
    assert_is_the_log(read_log(tmp_path / "log.csv"))


@pytest.mark.parametrize(("other", "expected"), [("0,5", 1.234), ("0.5", 1234)])
def test_another_cell_settles_a_comma(tmp_path, other, expected):
    (tmp_path / "log.csv").write_text(f'obs,action,reward,done\n0,0,"1,234",1\n0,0,"{other}",1\n')
    assert read_log(tmp_path / "log.csv").reward.tolist() == [expected, 0.5]


def test_python_json_with_nan_and_mixed_types_in_unused_fields(tmp_path):
    records = [r | {"info": [np.nan, "text", {}][i % 3]} for i, r in enumerate(NESTED.to_dict("records"))]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert_is_the_log(read_log(tmp_path / "log.jsonl"))


BROKEN = {
    "log.csv": ('obs,action,reward,done\n0,0,"1,234",1\n', r"'reward' in row 0 \(line 2\).*decimal comma"),
    "nan.csv": ("obs,action,reward\n0,0,1\n\n0,0,\n0,0,1\n", r"'reward' in row 2 \(line 4\) is blank"),
    "inf.csv": ("obs_0,obs_1,action,reward\n0,0,0,1\n0,inf,0,1\n", "'obs_1' in row 1.* is inf"),
    "text.csv": ("obs,action,reward\n0,0,1\n0,left,1\n0,2,1\n", "'action' in row 1.*'left' is not a number"),
    "bare.csv": ("0.5,1,1\n0.7,0,1\n", "no header.*--column obs=0,1"),
    "packed.json": (
        '{"obs": "BCJNGGhA", "actions": [0, 1], "rewards": [1, 1]}\n' * 2,
        "output_compress_columns",
    ),
    "text.jsonl": (
        '{"obs": 0, "action": 0, "reward": 1}\n{"obs": 0, "action": 0, "reward": "lost"}\n',
        "'reward' in row 1.*'lost' is not a number",
    ),
    "ragged.csv": ("obs,action,reward\n0,0,1\n0,0,1,5\n", "Expected 3 columns, got 4"),
    "unnamed.csv": ("obs,action,profit\n0,0,1\n", "--column reward=NAME"),
    "twice.csv": ("obs,action,reward,reward\n0,0,1,2\n", "two columns are named 'reward'"),
    "gap.csv": ("obs_0,obs_2,action,reward\n0,0,1,2\n", "missing among obs_0, obs_2"),
    "empty.csv": ("obs,action,reward\n", "no rows"),
    "nan.jsonl": ('{"obs": 0, "action": 0, "reward": NaN}', "'reward' in row 0"),
    "cut.jsonl": ('{"obs": 0, "action": 0, "reward": 1}\n{"obs"', "line 2"),
    "widths.jsonl": (
        '{"obs": [0], "action": 0, "reward": 1}\n{"obs": [0, 1], "action": 0, "reward": 1}',
        "'obs' in row 1 .* 2 values",
    ),
    "log.npz": ("not a zip", "cannot read"),
    "log.h5": ("not HDF5", "cannot read"),
    "log.pkl": ("", "none of the endings"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_names_the_cause(tmp_path, name):
    text, message = BROKEN[name]
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_log(tmp_path / name)


def test_objects_are_never_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "opened").mkdir, ()

    np.savez(tmp_path / "log.npz", obs=np.array([Trap()]), action=[0], reward=[1.0])
    with pytest.raises(InputError, match="'obs' is not an array of numbers"):
        read_log(tmp_path / "log.npz")
    assert not (tmp_path / "opened").exists()


def test_a_length_mismatch_names_column_and_row():
    with pytest.raises(InputError, match=r"'action' has 35 rows but 'reward' has 36.*row 35"):
        read_log(FLAT | {"action": FLAT["action"][:-1]})


def test_other_names_can_be_mapped():
    renamed = WIDE.rename(columns={"obs_0": "x", "obs_1": "y", "reward": "profit"})
    assert_is_the_log(read_log(renamed, columns={"obs": "x,y", "reward": "profit"}))
    with pytest.raises(InputError, match="did you mean 'profit'"):
        read_log(renamed, columns={"obs": ["x", "y"], "reward": "proffit"})


def test_many_episodes_are_shared_among_processes(tmp_path, monkeypatch):
    monkeypatch.setattr("offjax.data.readers.hdf5_arrays.MIN_ARRAYS_PER_PROCESS", 6)
    assert_is_the_log(read_log(write_minari(tmp_path, EPISODES)))


def test_an_episode_of_whole_rewards_does_not_round_the_others(tmp_path):
    episodes = [EPISODES[1] | {"rewards": np.array([2])}, EPISODES[1] | {"rewards": np.array([0.5])}]
    episodes.append(EPISODES[1] | {"rewards": np.float32([0.25])})
    assert read_log(write_minari(tmp_path, episodes)).reward.tolist() == [2, 0.5, 0.25]


def jpeg(shade):
    Image.fromarray(np.full((32, 32), shade, np.uint8)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


ONE_STEP = {"actions": [0], "rewards": [1.0], "terminations": [False], "truncations": [True]}


def test_minari_hdf5_with_images_of_equal_length_and_text(tmp_path):
    frames = [np.frombuffer(jpeg(shade), np.uint8) for shade in (64, 192)]
    parts = {"observations/image": np.stack(frames), "observations/mission": ["go", "stop"]}
    log = read_log(write_minari(tmp_path, [ONE_STEP | parts]))
    shown = log.shown_obs(np.vstack([log.obs, log.next_obs]))
    assert shown.mission.tolist() == ["go", "stop"]
    np.testing.assert_array_equal(np.stack(shown.image), [np.full((32, 32), shade) for shade in (64, 192)])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [([list(range(6))] * 2, np.arange(6).reshape(2, 3)), ([jpeg(64)] * 2, np.full((32, 32), 64))],
)
def test_minari_arrow_keeps_the_shape_of_its_space(tmp_path, cells, expected):
    (folder := tmp_path / "data" / "0").mkdir(parents=True)
    space = json.dumps({"type": "Box", "shape": expected.shape})
    (folder.parent / "metadata.json").write_text(json.dumps({"observation_space": space}))
    columns = {name: values * 2 for name, values in ONE_STEP.items()} | {"observations": cells}
    pyarrow.feather.write_feather(pa.table(columns), folder / "part-0.arrow")
    log = read_log(tmp_path)
    np.testing.assert_array_equal(log.shown_obs(log.obs), [expected])


def test_d3rlpy_tuple_observations(tmp_path):
    arrays = {"num_episodes": 1, "observations_0_0": [[1.0, 2.0]], "observations_0_1": [[3.0]]}
    arrays |= {"actions_0": [[0]], "rewards_0": [[1.0]], "terminated_0": True}
    assert read_log(write_hdf5(tmp_path / "log.h5", arrays)).obs.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("header", [False, True])
def test_columns_without_names_go_by_their_places(tmp_path, header):
    WIDE.set_axis(range(9), axis=1).to_csv(tmp_path / "log.csv", header=header, index=False)
    places = {"episode": "0", "action": "1", "reward": "2", "terminated": "3", "truncated": "4"}
    assert_is_the_log(read_log(tmp_path / "log.csv", columns=places | {"obs": "5,6", "next_obs": "7,8"}))


def test_files_of_one_folder_are_matched_by_name(tmp_path):
    WIDE[:20].to_csv(tmp_path / "a.csv")
    WIDE[WIDE.columns[::-1]][20:].to_csv(tmp_path / "b.csv")
    assert_is_the_log(read_log(tmp_path))
    WIDE[20:].drop(columns="obs_1").to_csv(tmp_path / "b.csv")
    with pytest.raises(InputError, match=r"'obs_1' is missing from b\.csv"):
        read_log(tmp_path)


def test_a_fraction_far_down_a_column_of_whole_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr("offjax.data.readers.csv_files.SAMPLE_ROWS", 2)
    (tmp_path / "log.csv").write_text("obs,action,reward,done\n" + "0,0,1,1\n" * 3 + "0,0,0.5,1\n")
    assert read_log(tmp_path / "log.csv").reward.tolist() == [1, 1, 1, 0.5]
