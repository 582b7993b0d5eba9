import subprocess
import sys

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from offjax import make_env
from offjax.envs import gymnax_tasks
from offjax.envs.engines import Pose
from offjax.envs.lanes import Stepper

KEY = jax.random.key(0)
QUICK_COMPILE = {"xla_backend_optimization_level": 0}
KEYS = jax.random.split(KEY, 2)
LOCOMOTION = {
    "hopper": "Hopper-v4",
    "walker2d": "Walker2d-v4",
    "halfcheetah": "HalfCheetah-v4",
    "ant": "Ant-v4",
}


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
        lanes = Stepper(env).start(KEYS)
        return jax.lax.scan(
            lambda s, _: Stepper(env).step(KEYS, s, env.actions.sample(KEY, 2), 5), lanes, length=1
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
        return Stepper(env).step(key[None], lanes, jnp.ones((1, 1)), env.limit)

    rows = jax.jit(lambda: jax.lax.scan(push, Stepper(env).start(KEY[None]), jax.random.split(KEY, 60))[1])()
    ends = np.flatnonzero(rows.terminated[:-1, 0])
    assert len(ends) > 2
    assert (abs(rows.next_obs[ends, 0, 1]) > 0.2).all()
    assert len({float(angle) for angle in rows.obs[ends + 1, 0, 1]}) == len(ends)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", LOCOMOTION)
def test_the_c_engine_with_gymnasiums_integrator_is_gymnasium(name):
    env, reference = (
        make_env(name, integrator="gymnasium", engine="c"),
        gymnasium.make(LOCOMOTION[name]).unwrapped,
    )
    step, rng, ends = jax.jit(env.step), np.random.default_rng(0), 0
    reference.reset(seed=0)
    assert np.abs(env.reset(KEY)[0].qpos - reference.init_qpos).max() <= reference._reset_noise_scale
    for _ in range(200):
        action = rng.uniform(-1, 1, env.actions.n).astype(np.float32)
        pose = Pose(reference.data.qpos.astype(np.float32), reference.data.qvel.astype(np.float32))
        reference.set_state(*pose)
        expected, paid, ended, *_ = reference.step(action)
        _, obs, reward, terminated = step(KEY, pose, action)
        np.testing.assert_allclose(obs, expected, atol=1e-5)
        if name == "ant":  # it reads its torso's position before the last substep is complete
            paid += (reference.data.qpos[0] - reference.get_body_com("torso")[0]) / reference.dt
        assert reward == pytest.approx(paid, abs=1e-4)
        assert terminated == ended
        if ended:
            ends, _ = ends + 1, reference.reset()
    assert ends or name == "halfcheetah"


@pytest.mark.parametrize("name", LOCOMOTION)
def test_the_two_engines_agree_step_for_step(name):
    c, mjx = (Stepper(make_env(name, engine=engine)) for engine in ("c", "mjx"))
    steps, keys = (
        [jax.jit(simulator.step, compiler_options=QUICK_COMPILE) for simulator in (c, mjx)],
        jax.random.split(KEY, (51, 16)),
    )
    lanes, differences = c.start(keys[0]), []
    for own in keys[1:]:
        (after, ours), (_, theirs) = (
            step(own, lanes, c.actions.sample(own[0], 16), c.limit) for step in steps
        )
        differences += [np.column_stack([ours.next_obs - theirs.next_obs, ours.reward - theirs.reward])]
        assert (ours.terminated == theirs.terminated).all()
        lanes = after
    worst = np.abs(np.concatenate(differences)).max(1)
    # A contact that begins within rounding of a substep's edge can fall on either side of it.
    assert np.quantile(worst, 0.9) < 1e-3
    assert np.quantile(worst, 0.98) < 1e-2


@pytest.mark.parametrize("name", [name for name in gymnax_tasks.NAMES if "MNIST" not in name])
def test_a_gymnax_task_says_so_if_it_observes_the_clock(name):
    task, params = gymnax.make(name)

    def obs_at(time):
        state = task.reset_env(KEY, params)[1]
        state = state.replace(time=state.time + time)
        return task.step_env(KEY, state, task.action_space(params).sample(KEY), params)[0]

    early, late = jax.jit(jax.vmap(obs_at), compiler_options=QUICK_COMPILE)(jnp.array([1, 3]))
    assert (early != late).any() == make_env(f"gymnax:{name}").observes_clock


def test_loading_the_simulators_prints_and_writes_nothing(tmp_path):
    script = "import offjax; offjax.make_env('halfcheetah'); offjax.make_env('halfcheetah', 'spring')"
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == ""
    assert "WARNING" not in done.stderr
    assert not list(tmp_path.iterdir())
