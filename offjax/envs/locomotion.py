"""Gymnasium's v4 Ant, HalfCheetah, Hopper and Walker2d on either of MuJoCo's engines.

Brax's own copies of these models start, collide and end differently, which changes the random data
under study. With Gymnasium's models a state is just positions and velocities, so a reset runs no physics.
"""

import dataclasses
import importlib.resources
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco

from offjax.envs.contract import Env
from offjax.envs.engines import ENGINES, Pose
from offjax.envs.quiet import quietly
from offjax.envs.registry import Physics, engine_for
from offjax.errors import unknown
from offjax.spaces import Box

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


def make(name: str, physics: Physics) -> Env:
    if name not in BODIES:
        raise unknown("task", f"mujoco:{name}", BODIES)
    body = BODIES[name]
    source = load_model(body, physics.integrator)
    substeps = body.substeps * (body.euler_splits if physics.integrator == "euler" else 1)
    seconds = substeps * float(source.opt.timestep)
    advance = ENGINES[engine_for(physics)](source, substeps)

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
        pose = Pose(source.qpos0.astype("float32") + body.reset_noise * offset, body.reset_noise * velocity)
        return pose, observe(pose)

    def step(_: jax.Array, pose: Pose, action: jax.Array) -> tuple[Pose, jax.Array, jax.Array, jax.Array]:
        # The floor is uniform, and float32 loses the step's few millimetres far from the origin.
        centred = pose._replace(qpos=pose.qpos.at[: body.hidden].set(0))
        after = advance(centred, action)
        reward = after.qpos[0] / seconds - body.control_cost * jnp.sum(action**2)
        if body.healthy is None:
            return after, observe(after), reward, jnp.bool_(False)
        return after, observe(after), reward + 1, ~body.healthy(after.qpos)

    return Env(reset, step, Box(source.nu), LIMIT, deterministic=True)


def load_model(body: Body, integrator: str) -> mujoco.MjModel:
    """With "gymnasium" the model's physics is unchanged. "euler" trades a little of it for speed."""
    path = importlib.resources.files("gymnasium") / "envs" / "mujoco" / "assets" / body.model
    with quietly():
        model = mujoco.MjModel.from_xml_path(str(path))
    # Otherwise the C engine would hide a state that blew up by starting again.
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
    if integrator == "gymnasium":
        return model
    model.opt.iterations, model.opt.ls_iterations = SOLVER_ITERATIONS, LINE_SEARCH_STEPS
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
    model.opt.timestep /= body.euler_splits
    # Limbs touch the floor but not each other. Only Hopper's model asks for more.
    on_floor = model.geom_bodyid == 0
    model.geom_contype[:], model.geom_conaffinity[:] = ~on_floor, on_floor
    return model
