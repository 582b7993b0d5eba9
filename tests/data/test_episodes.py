"""Where episodes end, and what an end means, in logs that say it in different ways."""

import gymnasium
import numpy as np
import pandas as pd
import pytest

from offjax import InputError, evaluate, read_log

NAN = np.nan


def walk(lengths, **columns):
    """Episodes in which no observation repeats, and the mask of their last rows."""
    n = sum(lengths)
    last = np.isin(np.arange(n), np.cumsum(lengths) - 1)
    return {"obs": np.arange(n) + 0.5, "action": np.zeros(n, int), "reward": np.ones(n)} | columns, last


def test_a_flag_set_one_row_early_does_not_make_an_episode():
    log, last = walk([4, 3, 5])
    found = read_log(log | {"terminals": last | np.roll(last, -1), "episode_terminals": last})
    assert found.terminated.tolist() == last.tolist()
    assert found.audit.mean_total_reward == 4


def test_padding_after_the_end_is_dropped():
    log, _ = walk([5, 5], episode=[0] * 5 + [1] * 5, terminated=[0, 1, 1, 1, 1, 0, 0, 0, 1, 1])
    found = read_log(log)
    assert found.obs.ravel().tolist() == [0.5, 1.5, 5.5, 6.5, 7.5, 8.5]
    assert found.audit.dropped == {"after their episode had ended": 4}


def test_a_final_row_without_action_is_a_next_observation():
    log = {"episode": [0, 0, 0, 1, 1], "obs": [1, 2, 3, 7, 8], "action": [0, 1, NAN, 0, NAN]}
    found = read_log(log | {"reward": [1, 1, NAN, 1, NAN], "terminated": [0, 0, 1, 0, 0]})
    assert found.next_obs.ravel().tolist() == [2, 3, 8]
    assert found.terminated.tolist() == [False, True, False]


def test_a_blank_within_an_episode_is_refused():
    with pytest.raises(InputError, match="'action' in row 1"):
        read_log({"episode": [0, 0, 0], "obs": [1, 2, 3], "action": [0, NAN, 0], "reward": [1, NAN, 1]})


def test_shuffled_rows_are_ordered_by_episode_and_step():
    log, last = walk([3, 2, 4], episode=np.repeat([7, 5, 9], [3, 2, 4]), step=np.r_[0:3, 0:2, 0:4])
    order = np.random.default_rng(0).permutation(9)
    found = read_log({name: values[order] for name, values in (log | {"terminated": last}).items()})
    assert sorted(found.start_obs.ravel()) == [0.5, 3.5, 5.5]
    assert (found.next_obs - found.obs)[~found.terminated].tolist() == [[1]] * 6


def test_ids_used_again_start_new_episodes():
    log, last = walk([2, 3, 2, 3], episode=np.repeat([0, 1, 0, 1], [2, 3, 2, 3]))
    assert sorted(read_log(log | {"terminated": last}).start_obs.ravel()) == [0.5, 2.5, 5.5, 7.5]


def test_a_shuffled_buffer_is_doubted_until_its_starts_are_given():
    rng = np.random.default_rng(0)
    obs = rng.integers(5, size=2000)
    log = {"obs": obs, "action": obs * 0, "reward": 1.0 * obs, "next_obs": obs, "terminated": obs < 0}
    assert "--starts" in " ".join(evaluate(log, "uniform", 0.5).reasons)
    found = evaluate(log, "uniform", 0.5, starts=[3])
    assert (found.value, found.verdict) == (pytest.approx(6), "ok")


@pytest.mark.parametrize(
    ("options", "terminations", "guessed"),
    [
        ({}, 2, True),
        ({"time_limit": 20}, 2, False),
        ({"ends": "terminal"}, 6, False),
        ({"ends": "time-limit"}, 0, False),
    ],
)
def test_one_flag_for_both_kinds_of_end(options, terminations, guessed):
    log, last = walk([20, 7, 20, 20, 3, 20])
    audit = read_log(log | {"dones": last}, **options).audit
    assert (audit.terminations, audit.episodes) == (terminations, 6)
    assert ["--time-limit 20" in guess.text for guess in audit.guesses] == [True] * guessed


def test_a_guessed_time_limit_counts_only_where_it_matters():
    n = 20 * 30
    log = {"obs": [0] * n, "action": [0] * n, "reward": [1.0] * n, "done": np.arange(n) % 20 == 19}
    assert evaluate(log, "uniform", 0.5).verdict == "ok"
    assert evaluate(log, "uniform", 0.99, time_limit=20).verdict == "ok"
    found = evaluate(log, "uniform", 0.99)
    assert (found.value, found.verdict) == (pytest.approx(100), "doubtful")
    assert "--time-limit 20" in found.reasons[0]


def test_ends_of_equal_length_in_a_state_of_their_own_are_terminations():
    log = {"obs": [0, 1, 2] * 20, "action": [0] * 60, "reward": [1.0] * 60, "done": [0, 0, 1] * 20}
    found = evaluate(log, "uniform", 0.9)
    assert (found.value, found.verdict) == (pytest.approx(2.71), "ok")


def test_unmarked_time_limits_are_asked_for():
    log, _ = walk([600], terminals=np.zeros(600))
    assert "--time-limit" in read_log(log).audit.guesses[0].text
    assert read_log(log, time_limit=200).start_obs.ravel().tolist() == [0.5, 200.5, 400.5]


CHAINS = pd.DataFrame({"episode": np.arange(4000) // 10, "step": np.arange(4000) % 10})
CHAINS = CHAINS.assign(obs=CHAINS.step, action=0, reward=1.0, terminated=CHAINS.step == 9)
CHAIN_VALUE = (1 - 0.9**10) / 0.1


@pytest.mark.parametrize("lacking", ["step", "episode"])
def test_shuffled_rows_that_cannot_be_ordered_are_doubted(lacking):
    log = CHAINS.assign(next_obs=CHAINS.obs + 1).sample(frac=1, random_state=0).drop(columns=lacking)
    found = evaluate(log, "uniform", 0.9)
    assert found.verdict == "doubtful"
    assert "shuffled" in " ".join(found.reasons)
    assert evaluate(log, "uniform", 0.9, starts=[0]).value == pytest.approx(CHAIN_VALUE)


def test_rows_are_not_joined_across_missing_steps():
    found = evaluate(CHAINS[~CHAINS.step.isin([3, 5]) | (CHAINS.episode % 2 == 0)], "uniform", 0.9)
    assert found.value == pytest.approx(CHAIN_VALUE)
    assert "200 episodes skip steps" in " ".join(found.reasons)


@pytest.mark.parametrize("clock", [np.arange(4000), 5 * CHAINS.step, 0.5 + 1.5 * CHAINS.step, CHAINS.step**2])
def test_a_clock_as_the_step_column_shows_no_missing_rows(clock):
    found = evaluate(CHAINS.assign(step=clock), "uniform", 0.9)
    assert (found.value, found.verdict) == (pytest.approx(CHAIN_VALUE), "ok")


@pytest.mark.parametrize("option", [{"time_limit": 10}, {"ends": "time-limit"}])
def test_options_overrule_a_lone_terminal_flag(option):
    assert evaluate(CHAINS.assign(obs=0), "uniform", 0.9, **option).value == pytest.approx(10)


def options_named(log, **options):
    return {option for guess in read_log(log, **options).audit.guesses for option in guess.options}


@pytest.mark.parametrize("name", ["T", "steps", "time"])
@pytest.mark.parametrize("kinds", [2, 5, 5000])
@pytest.mark.parametrize("lacking", [["step"], ["step", "episode"]])
def test_a_column_that_is_only_named_like_the_step(name, kinds, lacking):
    unrelated = np.random.default_rng(0).integers(kinds, size=len(CHAINS))
    log = read_log(CHAINS.drop(columns=lacking).assign(**{name: unrelated}))
    assert log.obs.ravel().tolist() == CHAINS.obs.tolist()
    assert (log.audit.episodes, log.audit.unused, log.audit.guesses) == (400, (name,), ())


def test_an_order_that_nothing_confirms_is_doubted_until_its_column_is_named():
    log = CHAINS.assign(step=CHAINS.step**2).drop(columns="terminated").sample(frac=1, random_state=0)
    assert options_named(log, ends="terminal") == {"columns"}
    found = read_log(log, ends="terminal", columns={"step": "step"})
    assert (found.obs.ravel().tolist(), found.audit.guesses) == (CHAINS.obs.tolist(), ())


def test_a_time_under_any_name_orders_scattered_rows():
    log = CHAINS.assign(charttime=pd.to_datetime(CHAINS.step**2, unit="h")).drop(
        columns=["step", "terminated"]
    )
    assert read_log(log.sample(frac=1, random_state=0)).obs.ravel().tolist() == CHAINS.obs.tolist()


def test_two_agents_under_one_id_are_not_chained():
    agent = CHAINS.episode % 2
    log = CHAINS.assign(episode=CHAINS.episode // 2, obs=CHAINS.step + 100 * agent, player=agent)
    log = log.sort_values(["episode", "step"])
    for columns, options in ((None, {"columns"}), ({"agent": "player"}, set())):
        found = read_log(log, columns=columns)
        assert set((found.next_obs - found.obs)[~found.terminated].ravel()) == {1}
        assert options_named(log, columns=columns) == options


def test_rows_that_were_exported_twice_count_once():
    found = read_log(pd.concat([CHAINS, CHAINS[995:2000]]))
    assert (found.obs.ravel().tolist(), found.audit.guesses) == (CHAINS.obs.tolist(), ())


def test_more_episodes_than_ids_are_doubted():
    log = CHAINS.assign(episode=CHAINS.episode // 2).drop(columns="step")
    assert options_named(log) == {"columns"}
    assert options_named(log, columns={"env": "episode"}) == set()


def test_rows_missing_from_a_buffer_are_not_taken_for_time_limits():
    log = CHAINS.assign(next_obs=CHAINS.obs + 1).drop(columns=["episode", "step"])
    assert options_named(log.sample(frac=0.95, random_state=0).sort_index()) == {"starts"}
    assert options_named(log.assign(terminated=False)) == set()


def test_a_flag_on_all_of_an_episodes_rows_says_how_it_ended():
    found = read_log(CHAINS.assign(terminated=CHAINS.episode % 2, next_obs=CHAINS.obs + 1))
    assert (found.audit.transitions, found.audit.terminations) == (4000, 200)


@pytest.mark.parametrize("policy", ["logged", "uniform"])
def test_a_score_paid_at_the_time_limit_is_kept(policy):
    log = CHAINS.assign(reward=3.0 * CHAINS.terminated, truncated=CHAINS.terminated, terminated=False)
    found = evaluate(log, policy, 1, horizon=10)
    assert (found.value, found.verdict) == (pytest.approx(3), "ok")
    assert "--horizon 10" in " ".join(evaluate(log, policy, 0.9).reasons)


def test_flags_that_stay_set_until_the_timeout():
    state = np.tile([0, 1, 2, 3, 3, 3, 3, 3, 3, 3], 50)
    log = {"obs": state, "action": 0 * state, "reward": state // 3, "terminals": state == 3}
    log["timeouts"] = np.arange(500) % 10 == 9
    assert read_log(log).obs.ravel().tolist() == [0, 1, 2, 3] * 50
    assert options_named(log) == {"columns", "layout"}
    assert options_named(log, columns={"last": "timeouts"}) == options_named(log, layout="steps") == set()


def test_timeouts_after_which_nothing_was_reset():
    log = CHAINS.assign(next_obs=CHAINS.obs + 1, truncated=CHAINS.step == 3).drop(columns=["episode", "step"])
    assert evaluate(log, "uniform", 0.9).verdict == "doubtful"
    found = evaluate(log, "uniform", 0.9, starts=[0])
    assert (found.value, found.verdict) == (pytest.approx(CHAIN_VALUE), "ok")


def test_masks_and_discounts_that_are_something_else():
    rng, bare = np.random.default_rng(0), CHAINS.drop(columns=["episode", "step", "terminated"])
    assert read_log(bare.assign(masks=~CHAINS.terminated)).terminated.tolist() == CHAINS.terminated.tolist()
    shop = CHAINS.drop(columns="terminated").assign(discount=rng.integers(2, size=4000))
    assert read_log(shop).audit.unused == ("discount",)
    assert options_named(bare.assign(discount=shop.discount)) == {"columns"}
    clinic = read_log(CHAINS.assign(mask=rng.integers(2, size=4000))).audit
    assert (clinic.transitions, clinic.guesses[0].options) == (4000, ("columns",))


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_gymnasiums_own_vector_environment(name):
    envs = gymnasium.make_vec(name, 3, "sync")
    envs.action_space.seed(0)
    obs, rows = envs.reset(seed=0)[0], []
    for _ in range(300):
        action = envs.action_space.sample()
        next_obs, reward, terminated, truncated, _ = envs.step(action)
        rows.append(
            (np.transpose(obs) if isinstance(obs, tuple) else obs, action, reward, terminated, truncated)
        )
        obs = next_obs
    log = dict(
        zip(
            ("obs", "action", "reward", "terminated", "truncated"),
            map(np.array, zip(*rows, strict=True)),
            strict=True,
        )
    )
    audit = read_log(log).audit
    resets = (log["terminated"] | log["truncated"])[:-1].sum()
    assert (audit.terminations, audit.guesses) == (log["terminated"].sum(), ())
    assert audit.dropped["resets of a vector environment, after an episode's end"] == resets
