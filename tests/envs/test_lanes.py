import jax
import jax.numpy as jnp
import numpy as np

from offjax import Discrete, Env
from offjax.envs.lanes import Stepper


def counter(ends_at=jnp.inf, breaks_at=jnp.inf):
    """Observes (steps so far, its own start)."""

    def reset(key):
        obs = jnp.array([0.0, jax.random.uniform(key)])
        return obs, obs

    def step(key, obs, action):
        obs = obs.at[0].add(1)
        return obs, obs, jnp.where(obs[0] == breaks_at, jnp.nan, 1.0), obs[0] == ends_at

    return Env(reset, step, Discrete(2), limit=3)


def roll(env, steps):
    def one(lanes, key):
        return Stepper(env).step(key[None], lanes, jnp.zeros(1, jnp.int32), env.limit)

    rows = jax.lax.scan(
        one, Stepper(env).start(jax.random.key(0)[None]), jax.random.split(jax.random.key(1), steps)
    )[1]
    return jax.tree.map(lambda column: np.asarray(column)[:, 0], rows)


def test_a_time_limit_is_not_a_termination_and_keeps_the_final_observation():
    rows = roll(counter(), 6)
    assert rows.truncated.tolist() == [False, False, True] * 2
    assert not rows.terminated.any()
    assert rows.next_obs[:, 0].tolist() == [1, 2, 3] * 2
    assert rows.obs[:, 0].tolist() == [0, 1, 2] * 2


def test_ending_at_the_limit_is_a_termination():
    rows = roll(counter(ends_at=3), 3)
    assert rows.terminated.tolist() == [False, False, True]
    assert not rows.truncated.any()


def test_every_reset_draws_a_new_start():
    assert len(set(roll(counter(ends_at=1), 100).obs[:, 1])) == 100


def test_a_non_finite_step_ends_its_episode_and_is_marked():
    rows = roll(counter(breaks_at=2), 4)
    assert rows.nonfinite.tolist() == [False, True] * 2
    assert rows.reward.tolist() == [1, 0] * 2
    assert rows.obs[2, 0] == 0
