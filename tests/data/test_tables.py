"""Tables as clinics and shops keep them: text, blanks, dates, propensities and one-step decisions."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import offjax
from offjax import InputError, evaluate, read_log
from offjax.cli import app
from offjax.data.log import aligned
from offjax.policy import policy_on

NAN = np.nan


def stays(count=600):
    """Two steps. Fluids pay 2 in the ICU and 0 on the ward, and anything else pays 1."""
    rng = np.random.default_rng(0)
    unit, action = rng.choice(["icu", "ward"], 2 * count), rng.choice(["fluids", "none"], 2 * count)
    return pd.DataFrame(
        {
            "episode": np.char.add("P", (np.arange(2 * count) // 2).astype(str)),
            "obs_unit": unit,
            "obs_hour": np.arange(2 * count) % 2,
            "obs_lactate": rng.choice([NAN, 1.5], 2 * count),
            "action": action,
            "reward": np.where(action == "fluids", 2.0 * (unit == "icu"), 1),
            "terminated": np.arange(2 * count) % 2 == 1,
        }
    )


def best(obs):
    return np.where(obs["obs_unit"] == "icu", "fluids", "none")


BEST_VALUE = pytest.approx(1.5 * 1.9, rel=0.03)


def test_a_policy_sees_the_logs_own_names_and_values(tmp_path):
    table = stays()
    table.loc[3, "obs_unit"] = None
    table.to_csv(tmp_path / "log.csv", index=False)
    log = read_log(tmp_path / "log.csv")
    pd.testing.assert_frame_equal(log.shown_obs(log.obs), table.filter(like="obs_"))
    assert log.shown_actions(log.action).tolist() == table.action.tolist()
    np.testing.assert_array_equal(log.coded_obs(table), log.obs)
    assert np.isfinite(log.obs).all()
    flags = ["obs_unit=icu", "obs_unit=ward", "obs_unit missing", "obs_lactate missing"]
    assert np.array(log.obs_names)[log.categorical].tolist() == flags


@pytest.mark.parametrize(
    "policy",
    [
        best,
        lambda obs: obs.obs_unit.map({"icu": "fluids", "ward": "none"}),
        lambda obs: best(obs).tolist(),
        lambda obs: np.c_[obs.obs_unit == "icu", obs.obs_unit != "icu"] * 1.0,
        lambda obs: pd.DataFrame({"none": obs.obs_unit != "icu", "fluids": obs.obs_unit == "icu"}),
    ],
)
def test_a_policy_answers_in_text_or_with_probabilities(policy):
    assert evaluate(stays(), policy, 0.9).value == BEST_VALUE


def test_a_text_action_that_was_never_logged_is_not_covered():
    assert evaluate(stays(), lambda obs: ["surgery"] * len(obs)).verdict == "unusable"
    with pytest.raises(InputError, match="text, such as 'fluids'"):
        evaluate(stays(), lambda obs: np.zeros(len(obs), int))


@pytest.mark.parametrize("kinds", [3, 500])
def test_simulated_rows_are_shown_as_the_nearest_real_ones(kinds):
    table = pd.DataFrame({"obs_town": [f"town {i}" for i in range(kinds)], "obs_age": np.arange(kinds)})
    log = read_log(table.assign(action=0, reward=1.0), bandit=True)
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, log.obs.shape)
    pd.testing.assert_frame_equal(log.shown_obs(log.obs + noise), table)
    assert log.obs.shape[1] <= 10


def test_a_traced_policy_sees_blanks_as_it_does_on_the_host():
    log = read_log({"obs": [1.0, NAN, 3.0], "action": [0, 1, 0], "reward": [1, 1, 1]}, bandit=True)
    policy = policy_on([log], lambda obs: jax.numpy.isnan(obs).reshape(len(obs), -1)[:, 0] * 1)
    assert jax.jit(policy.sample)(jax.random.key(0), log.obs).tolist() == [0, 1, 0]


def test_a_category_seen_only_as_a_next_observation():
    log = {"obs": ["ward", "icu"], "next_obs": ["icu", "home"], "action": [0, 0], "reward": [0, 1]}
    found = read_log(log | {"terminated": [0, 1]})
    assert found.shown_obs(found.next_obs).obs.tolist() == ["icu", "home"]
    np.testing.assert_array_equal(found.next_obs[0], found.obs[1])


def test_the_parts_of_a_dict_or_tuple_stand_side_by_side():
    x, y = np.arange(5.0), np.arange(10.0).reshape(5, 2)
    rows = [{"x": a, "y": b} for a, b in zip(x, y, strict=True)]
    for obs in ({"x": x, "y": y}, (x, y), rows, list(zip(x, y, strict=True))):
        log = read_log({"obs": obs, "action": [0] * 5, "reward": x}, bandit=True)
        np.testing.assert_array_equal(log.shown_obs(log.obs), np.c_[x, y])


def test_rewards_may_be_blank_only_until_the_end():
    log = {"episode": [0] * 3 + [1] * 3, "obs": [0, 1, 2] * 2, "action": [0] * 6, "done": [0, 0, 1] * 2}
    assert read_log(log | {"reward": [NAN, NAN, 5, NAN, NAN, 7]}).reward.tolist() == [0, 0, 5, 0, 0, 7]
    for reward, row in (([NAN, NAN, 5, NAN, NAN, NAN], 5), ([1, NAN, 5, 1, 1, 7], 1)):
        with pytest.raises(InputError, match=f"'reward' in row {row} "):
            read_log(log | {"reward": reward})


def test_an_outcome_on_a_final_row_belongs_to_the_step_before():
    log = {"episode": [0, 0, 0, 1, 1], "obs": [0, 1, 2, 0, 3], "action": ["a", "b", None, "a", None]}
    assert read_log(log | {"reward": [NAN, NAN, 5, NAN, 7]}, ends="terminal").reward.tolist() == [0, 5, 7]


def test_dates_order_the_rows_unless_they_can_be_read_in_two_ways():
    log = {"episode": [0] * 3, "obs": [2, 0, 1], "action": [0] * 3, "reward": [1] * 3, "done": [1, 0, 0]}
    assert read_log(log | {"date": ["02/03/2024", "13/01/2024", "01/02/2024"]}).obs.tolist() == [
        [0],
        [1],
        [2],
    ]
    with pytest.raises(InputError, match="day or the month first"):
        read_log(log | {"date": ["01/03/2024", "02/01/2024", "01/02/2024"]})


def test_all_problems_are_reported_at_once(tmp_path):
    (tmp_path / "log.csv").write_text("obs,action,reward,done,pscore\n0,0,x,0,1\n1,,1,2,1\ninf,1,1,1,0\n")
    with pytest.raises(InputError, match="5 problems") as error:
        read_log(tmp_path / "log.csv")
    for place in (
        "'reward' in row 0",
        "'action' in row 1",
        "'done' in row 1",
        "'obs' in row 2",
        "'pscore' in row 2",
    ):
        assert place in str(error.value)
    with pytest.raises(InputError, match="--column action=NAME --column reward=NAME"):
        read_log({"obs": [0], "drug": [0], "died": [0]})


def decisions(rows=4000):
    rng = np.random.default_rng(0)
    obs = rng.integers(2, size=rows)
    chance = np.where(obs, 0.8, 0.3)
    action = 1 * (rng.random(rows) < chance)
    return (
        {"obs": obs, "action": action, "reward": 1.0 + action},
        chance,
        np.where(action, chance, 1 - chance),
    )


def test_propensities_under_their_usual_names():
    log, chance, propensity = decisions()
    for columns in (
        {"pscore": propensity},
        {"action_logp": np.log(propensity)},
        {"action_probs": np.c_[1 - chance, chance]},
        {"propensity_score": chance},
    ):
        found = read_log(log | columns | {"site": chance}, bandit=True)
        np.testing.assert_allclose(found.propensity, propensity)
        assert (found.audit.unused, found.audit.guesses) == (("site",), ())


def test_propensities_that_cannot_be_the_loggers():
    log, _, propensity = decisions()
    with pytest.raises(InputError, match=r"'pscore' in row 0 .* at most 1"):
        read_log(log | {"pscore": 100 * propensity}, bandit=True)
    found = read_log(log | {"pscore": propensity / 3}, bandit=True)
    assert (found.propensity, found.audit.guesses[0].options) == (None, ("columns",))
    assert (
        read_log(log | {"pscore": 100 * propensity}, bandit=True, columns={"propensity": None}).audit.guesses
        == ()
    )
    assert read_log(log | {"action": propensity, "pscore": 9 * propensity}, bandit=True).propensity.max() > 1


def test_one_density_for_an_action_of_several_numbers_and_an_empty_column():
    log = {"action": [[0.1, 0.2], [0.3, 0.4]], "reward": [0, 1]}
    assert read_log(log | {"propensity": [2.0, 0.5]}, bandit=True).propensity.tolist() == [2, 0.5]
    assert read_log(log | {"propensity": [NAN, NAN]}, bandit=True).propensity is None


def test_a_bandit_is_suggested_and_its_context_asked_for():
    log, _, _ = decisions(50)
    assert "bandit" in read_log(log).audit.guesses[0].options
    log["age"] = log.pop("obs")
    with pytest.raises(InputError, match="--bandit"):
        read_log(log)
    assert "--column obs=" in read_log(log, bandit=True).audit.guesses[0].text
    found = evaluate(log, lambda obs: np.ones(len(obs), int), bandit=True, columns={"obs": None})
    assert (found.value, found.audit.guesses) == (pytest.approx(2), ())


def test_a_target_scored_elsewhere():
    table = stays()
    scored = table.assign(
        new=best(table), p_none=1.0 * (best(table) == "none"), p_fluids=1.0 * (best(table) != "none")
    )
    ranking = evaluate(scored, {"actions": "column:new", "chances": "column:p", "function": best}, 0.9)
    assert [found.value for found in ranking.evaluations.values()] == [BEST_VALUE] * 3
    with pytest.raises(InputError, match=r"row 0 .* do not sum to 1"):
        evaluate(scored.assign(p_none=2), "column:p")
    with pytest.raises(InputError, match="pass targets="):
        evaluate(read_log(scored), "column:new")


def test_a_scored_target_may_have_seen_more_than_the_log_shows():
    wanted, action = np.random.default_rng(0).integers(1, 4, size=(2, 3000))
    log = {"action": action, "reward": 1.0 * (action == wanted), "model": wanted}
    assert evaluate(log, "column:model", bandit=True).value == pytest.approx(1)


def test_logs_are_matched_by_name():
    table = stays(20)
    other = table[table.columns[::-1]].replace({"icu": "theatre", "fluids": "oxygen"}).fillna(2.5)
    logs = aligned({"a": read_log(table), "b": read_log(other)})
    assert logs["a"].obs_names == logs["b"].obs_names
    for name, source in (("a", table), ("b", other)):
        shown = logs["a"].shown_obs(logs[name].obs)
        pd.testing.assert_frame_equal(shown, source[shown.columns])
        assert logs["a"].shown_actions(logs[name].action).tolist() == source.action.tolist()
    with pytest.raises(InputError, match=r"obs_ph.*cannot be matched"):
        aligned({"a": read_log(table), "b": read_log(table.rename(columns={"obs_lactate": "obs_ph"}))})


def test_columns_without_names_are_matched_by_position():
    rest = {"action": [0], "reward": [1]}
    named, swapped, bare = ({"obs_x": [1], "obs_y": [2]}, {"state_y": [2], "state_x": [1]}, {"obs": [[1, 2]]})
    named, swapped, bare = (read_log(obs | rest, bandit=True) for obs in (named, swapped, bare))
    for other in (swapped, bare):
        assert aligned({"a": named, "b": other})["b"].obs.tolist() == [[1, 2]]
    with pytest.raises(InputError, match="cannot be matched"):
        aligned({"a": named, "b": swapped, "c": bare})


def test_a_sweep_reads_text_and_scored_targets(tmp_path):
    table = stays(2000).assign(new=best)
    table.to_csv(tmp_path / "a.csv")
    table[table.columns[::-1]].to_parquet(tmp_path / "b.parquet")
    settings = {"target": "column:new", "logs": [str(tmp_path / name) for name in ("a.csv", "b.parquet")]}
    results = offjax.sweep(settings | {"tasks": ["log"], "seeds": 1, "ridges": [1e-8], "gamma": 0.9})
    np.testing.assert_allclose(results.value.sel(estimator="lstd"), 1.5 * 1.9, rtol=0.03)


def test_inspect_prints_the_audit(tmp_path):
    stays(5).assign(nurse="Ada").rename(columns={"reward": "gain, net"}).to_csv(
        tmp_path / "log.csv", index=False
    )
    arguments = ["inspect", str(tmp_path / "log.csv"), "--column", "reward=gain, net"]
    printed = CliRunner().invoke(app, arguments).stdout
    for words in ("10 transitions in 5 episodes", "not used: nurse", "categories: obs_unit (2)"):
        assert words in printed
    assert json.loads(CliRunner().invoke(app, [*arguments, "--bandit", "--json"]).stdout)["episodes"] == 10


def test_a_category_typed_in_another_case_is_the_same():
    log = read_log({"action": ["fluids", "Fluids.", "fluids", "a", "A"], "reward": [1] * 5}, bandit=True)
    assert log.action_labels == ("A", "a", "fluids")
    assert "'Fluids.' as 'fluids'" in str(log.audit)


def test_a_few_amounts_are_categories_but_many_are_a_fault():
    assert read_log({"action": ["5%", "10%"], "reward": [1, 1]}, bandit=True).action_labels == ("10%", "5%")
    with pytest.raises(InputError, match="'0 mg' is not a number"):
        read_log({"action": [f"{dose} mg" for dose in range(99)], "reward": [1] * 99}, bandit=True)
