import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from offjax import make_env
from offjax.envs import gymnax_tasks, locomotion
from offjax.envs.lanes import start_lanes, step_lanes

KEY = jax.random.key(0)


@pytest.mark.parametrize(("name", "theirs"), [("cartpole", "CartPole-v1"), ("mountaincar", "MountainCar-v0")])
def test_classic_tasks_step_as_gymnasium_does(name, theirs):
    env, reference = make_env(name), gymnasium.make(theirs).unwrapped
    assert env.limit == 200
    step, (state, obs) = jax.jit(env.step), env.reset(KEY)
    reference.reset(seed=0)
    for _ in range(env.limit):
        reference.state, before = np.asarray(obs, float), float(obs[0])
        action = 1 if name == "cartpole" else 2 * int(obs[1] >= 0)
        state, obs, reward, terminated = step(KEY, state, jnp.int32(action))
        expected, paid, ended, *_ = reference.step(action)
        np.testing.assert_allclose(obs, expected, atol=1e-6)
        assert reward == pytest.approx(paid if name == "cartpole" else max(-1, before - 0.5))
        assert terminated == ended
        if ended:
            break
    assert ended


def traces(env):
    def one_step():
        lanes = start_lanes(env, KEY, 2)
        return jax.lax.scan(
            lambda s, _: step_lanes(env, KEY, s, env.actions.sample(KEY, 2), 5), lanes, length=1
        )[1]

    rows = jax.eval_shape(one_step)
    return rows.obs.ndim == 3 and rows.reward.shape == rows.terminated.shape == (1, 2)


# The MNIST bandit downloads its images.
@pytest.mark.parametrize("name", [name for name in gymnax_tasks.NAMES if "MNIST" not in name])
def test_every_gymnax_task_fits_the_contract(name):
    assert traces(make_env(f"gymnax:{name}"))


@pytest.mark.parametrize("backend", ["mjx", "generalized", "positional", "spring"])
def test_brax_fits_the_contract_on_every_backend(backend):
    assert traces(make_env("brax:inverted_pendulum", backend))


def test_a_brax_task_falls_and_starts_afresh():
    env = make_env("brax:inverted_pendulum", "spring")

    def push(lanes, key):
        return step_lanes(env, key, lanes, jnp.ones((1, 1)), env.limit)

    rows = jax.jit(lambda: jax.lax.scan(push, start_lanes(env, KEY, 1), jax.random.split(KEY, 60))[1])()
    ends = np.flatnonzero(rows.terminated[:-1, 0])
    assert len(ends) > 2
    assert (abs(rows.next_obs[ends, 0, 1]) > 0.2).all()
    assert len({float(angle) for angle in rows.obs[ends + 1, 0, 1]}) == len(ends)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("hopper", "Hopper-v4"),
        ("walker2d", "Walker2d-v4"),
        ("halfcheetah", "HalfCheetah-v4"),
        ("ant", "Ant-v4"),
    ],
)
def test_locomotion_rules_are_gymnasiums(name, theirs, monkeypatch):
    """Gymnasium's own physics stands in for MJX, leaving observations, rewards and ends to compare."""
    reference = gymnasium.make(theirs).unwrapped
    reference.reset(seed=0)
    monkeypatch.setattr(jax.lax, "fori_loop", lambda *_: locomotion.Pose(moved, reference.data.qvel, 0))
    env, rng, ends = make_env(name), np.random.default_rng(0), 0
    body, pose = locomotion.BODIES[name], env.reset(KEY)[0]
    assert np.abs(pose.qpos - reference.init_qpos).max() <= reference._reset_noise_scale
    for _ in range(200):
        action, before = rng.uniform(-1, 1, env.actions.n), reference.data.qpos.copy()
        expected, paid, ended, *_ = reference.step(action)
        moved = reference.data.qpos - np.where(np.arange(len(before)) < body.hidden, before, 0)
        with jax.disable_jit():
            _, obs, reward, terminated = env.step(KEY, pose, action)
        np.testing.assert_allclose(obs, expected, atol=1e-5)
        # Ant-v4 reads its torso's position before the last substep is complete.
        assert reward == pytest.approx(paid, abs=0.05 if name == "ant" else 1e-4)
        assert terminated == ended
        if ended:
            ends, _ = ends + 1, reference.reset()
    assert ends or name == "halfcheetah"


def test_loading_the_simulators_prints_and_writes_nothing(tmp_path):
    script = "import offjax; offjax.make_env('halfcheetah'); offjax.make_env('halfcheetah', 'spring')"
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == ""
    assert "WARNING" not in done.stderr
    assert not list(tmp_path.iterdir())
