"""Gymnasium's v4 Ant, HalfCheetah, Hopper and Walker2d on MJX, the engine behind Brax's `mjx` backend.

Brax's own copies of these models start, collide and end differently, which changes the random data
under study. With Gymnasium's models a state is just positions and velocities, so a reset runs no physics.
"""

import dataclasses
import importlib.resources
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco

from offjax.envs.contract import Env
from offjax.envs.quiet import quietly
from offjax.spaces import Box

with quietly():
    from mujoco import mjx

LIMIT = 1000
SOLVER_ITERATIONS = 4
LINE_SEARCH_STEPS = 6


@dataclasses.dataclass(frozen=True)
class Body:
    model: str
    substeps: int
    control_cost: float
    healthy: Callable[[jax.Array], jax.Array] | None  # of positions; pays 1 a step, and ends when false
    hidden: int  # leading positions that are not observed
    reset_noise: float
    normal_velocity_noise: bool = False
    velocity_clip: float = jnp.inf
    euler_splits: int = 1  # at its model's time step, Euler makes a random Ant die twice as soon


BODIES = {
    "ant": Body("ant.xml", 5, 0.5, lambda q: (q[2] >= 0.2) & (q[2] <= 1), 2, 0.1, True, euler_splits=2),
    "halfcheetah": Body("half_cheetah.xml", 5, 0.1, None, 1, 0.1, True),
    "hopper": Body("hopper.xml", 4, 1e-3, lambda q: (q[1] > 0.7) & (abs(q[2]) < 0.2), 1, 5e-3, False, 10),
    "walker2d": Body(
        "walker2d.xml", 4, 1e-3, lambda q: (q[1] > 0.8) & (q[1] < 2) & (abs(q[2]) < 1), 1, 5e-3, False, 10
    ),
}


class Pose(NamedTuple):
    qpos: jax.Array
    qvel: jax.Array
    qacc_warmstart: jax.Array


def locomotion_env(name: str, integrator: str = "euler") -> Env:
    """`integrator` is "euler", or "gymnasium" for the model's own (RK4, but Euler for HalfCheetah)."""
    body = BODIES[name]
    source = load_model(body, integrator)
    with quietly():
        model, blank = mjx.put_model(source), mjx.make_data(source)
    substeps = body.substeps * (body.euler_splits if integrator == "euler" else 1)
    seconds = substeps * float(source.opt.timestep)

    def observe(pose: Pose) -> jax.Array:
        velocity = jnp.clip(pose.qvel, -body.velocity_clip, body.velocity_clip)
        return jnp.concatenate([pose.qpos[body.hidden :], velocity])

    def reset(key: jax.Array) -> tuple[Pose, jax.Array]:
        first, second = jax.random.split(key)
        offset = jax.random.uniform(first, (source.nq,), jnp.float32, -1, 1)
        if body.normal_velocity_noise:
            velocity = jax.random.normal(second, (source.nv,), jnp.float32)
        else:
            velocity = jax.random.uniform(second, (source.nv,), jnp.float32, -1, 1)
        pose = Pose(model.qpos0 + body.reset_noise * offset, body.reset_noise * velocity, 0 * velocity)
        return pose, observe(pose)

    @jax.jit
    @jax.default_matmul_precision("highest")
    def step(_: jax.Array, pose: Pose, action: jax.Array) -> tuple[Pose, jax.Array, jax.Array, jax.Array]:
        def substep(_: Any, pose: Pose) -> Pose:
            data = mjx.step(model, blank.replace(ctrl=action, **pose._asdict()))
            return Pose(data.qpos, data.qvel, data.qacc_warmstart)

        # The floor is uniform, and float32 loses the step's few millimetres far from the origin.
        centred = pose._replace(qpos=pose.qpos.at[: body.hidden].set(0))
        after = jax.lax.fori_loop(0, substeps, substep, centred)
        reward = after.qpos[0] / seconds - body.control_cost * jnp.sum(action**2)
        if body.healthy is None:
            return after, observe(after), reward, jnp.bool_(False)
        return after, observe(after), reward + 1, ~body.healthy(after.qpos)

    return Env(reset, step, Box(source.nu), LIMIT, deterministic=True)


def load_model(body: Body, integrator: str) -> mujoco.MjModel:
    path = importlib.resources.files("gymnasium") / "envs" / "mujoco" / "assets" / body.model
    with quietly():
        model = mujoco.MjModel.from_xml_path(str(path))
    model.opt.iterations, model.opt.ls_iterations = SOLVER_ITERATIONS, LINE_SEARCH_STEPS
    if integrator == "euler":
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
        model.opt.timestep /= body.euler_splits
    # Limbs touch the floor but not each other. Only Hopper's model asks for more.
    on_floor = model.geom_bodyid == 0
    model.geom_contype[:], model.geom_conaffinity[:] = ~on_floor, on_floor
    return model
