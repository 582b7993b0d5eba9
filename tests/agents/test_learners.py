import jax
import jax.numpy as jnp
import numpy as np
import pytest

from offjax import Box, Discrete, Env
from offjax.agents import replay
from offjax.agents.schedule import Schedule
from offjax.agents.training import Training
from offjax.data.transitions import Transitions
from offjax.envs.lanes import Stepper

SCHEDULE = Schedule(
    steps=500,
    lanes=8,
    batch=64,
    hidden=(32, 32),
    learning_rate=3e-3,
    discount=0.8,
    lookahead=1,
    target_noise=0.02,
)
KEYS = jax.random.split(jax.random.key(0), 2)
START, SECOND = jnp.array([[0.0]]), jnp.array([[1.0]])


def two_steps(actions, pay):
    """The first step pays nothing; the second pays `pay(action)` and ends."""

    def step(key, obs, action):
        return obs + 1, obs + 1, obs[0] * pay(action), obs[0] == 1

    return Env(lambda key: (jnp.zeros(1), jnp.zeros(1)), step, actions, limit=10)


def trained(env):
    training = Training(Stepper(env), SCHEDULE)
    networks = jax.jit(jax.vmap(training.run))(KEYS)
    return training.learner, [jax.tree.map(lambda leaf, i=i: leaf[i], networks) for i in range(len(KEYS))]


def q_from_features(learner, critic, obs, action):
    """The critic's Q, rebuilt from the features and its last layer alone."""
    last = critic.weights["params"]["Dense_2"]["kernel"]
    return (learner.features(critic, obs, action) @ last.T.ravel()).item()


def test_dqn_learns_known_values_which_are_linear_in_its_features():
    learner, seeds = trained(two_steps(Discrete(2), lambda action: 1.0 + action))
    for actor, critic in seeds:
        assert learner.act(actor, SECOND).item() == 1
        for obs, action, value in [(SECOND, 0, 1.0), (SECOND, 1, 2.0), (START, 0, 1.6)]:
            own = learner.network.apply(critic.weights, critic.scaler(obs))[1][0, action]
            assert own == pytest.approx(value, abs=0.05)
            assert q_from_features(learner, critic, obs, jnp.array([action])) == pytest.approx(
                float(own), abs=1e-5
            )
    assert not np.allclose(*(jax.tree.leaves(critic)[0] for _, critic in seeds))


def test_td3_learns_the_best_action_and_its_value():
    learner, seeds = trained(two_steps(Box(1, 0.0, 4.0), lambda action: 2 - (action[0] - 3) ** 2))
    for actor, critic in seeds:
        best = learner.act(actor, SECOND)
        assert best.item() == pytest.approx(3, abs=0.25)
        assert q_from_features(learner, critic, SECOND, best) == pytest.approx(2, abs=0.15)
        assert q_from_features(learner, critic, START, learner.act(actor, START)) == pytest.approx(
            1.6, abs=0.15
        )


def test_a_saturated_td3_actor_recovers():
    training = Training(
        Stepper(two_steps(Box(1, 0.0, 4.0), lambda action: 2 - (action[0] - 3) ** 2)), SCHEDULE
    )
    progress = training.begin(KEYS[0])
    layers = progress.learner.actor.weights["params"]
    layers["Dense_1"]["bias"] += 3
    layers["Dense_2"]["kernel"] = abs(layers["Dense_2"]["kernel"])
    assert training.learner.act(training.networks(progress)[0], SECOND).item() == 4
    actor, _ = training.networks(training.advance(KEYS[0], progress, 0, SCHEDULE.steps))
    assert training.learner.act(actor, SECOND).item() == pytest.approx(3, abs=0.25)


def test_learning_looks_past_a_time_limit():
    forever = Env(
        lambda key: (0, jnp.zeros(1)), lambda *_: (0, jnp.zeros(1), 1.0, False), Discrete(2), limit=2
    )
    learner, seeds = trained(forever)
    assert q_from_features(learner, seeds[0][1], START, jnp.array([0])) == pytest.approx(5, abs=0.1)


def test_replay_windows_stop_at_ends_and_at_the_newest_step():
    memory = None
    for step in range(7):
        obs, flag = jnp.array([[float(step)]]), lambda at, step=step: jnp.array([step == at])
        rows = Transitions(obs, jnp.zeros(1), obs[0], obs + 1, flag(3), flag(4), flag(-1))
        memory = replay.remember(memory or replay.empty_replay(rows, 5), rows, jnp.int32(step))
    batch = replay.sample(memory, KEYS[0], jnp.int32(7), 100, lookahead=2, gamma=0.5)
    found = np.column_stack([batch.obs, batch.reward, batch.next_obs, batch.discount])
    expected = [(2, 2 + 1.5, 4, 0), (3, 3, 4, 0), (4, 4, 5, 0.5), (5, 5 + 3, 7, 0.25)]
    np.testing.assert_array_equal(np.unique(found, axis=0), expected)
