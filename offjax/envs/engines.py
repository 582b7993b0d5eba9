"""The two engines that step a MuJoCo model. Each maps a pose and an action to a later pose."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.rollout import Rollout

from offjax.envs.quiet import quietly
from offjax.linear.placement import on_cpu
from offjax.machine import usable_cores


class Pose(NamedTuple):
    qpos: jax.Array
    qvel: jax.Array


Engine = Callable[[Pose, jax.Array], Pose]


def mjx_engine(source: mujoco.MjModel, substeps: int) -> Engine:
    """MuJoCo in JAX, which stays on an accelerator."""
    with quietly():
        from mujoco import mjx

        # MJX's own default is the first device of the whole job, which may be another host's.
        device = jax.local_devices()[0]
        model, blank = mjx.put_model(source, device), mjx.make_data(source, device)

    def euler_step(model: Any, data: Any) -> Any:
        data = mjx.make_constraint(model, _with_c_friction_axes(source, mjx.fwd_position(model, data)))
        for stage in (mjx.fwd_velocity, mjx.fwd_actuation, mjx.fwd_acceleration, mjx.solve, mjx.euler):
            data = stage(model, data)
        return data

    step = euler_step if source.opt.integrator == mujoco.mjtIntegrator.mjINT_EULER else mjx.step

    @jax.jit
    @jax.default_matmul_precision("highest")
    def advance(pose: Pose, action: jax.Array) -> Pose:
        def substep(_: Any, carry: tuple[Pose, jax.Array]) -> tuple[Pose, jax.Array]:
            pose, warm_start = carry
            data = step(model, blank.replace(ctrl=action, qacc_warmstart=warm_start, **pose._asdict()))
            return Pose(data.qpos, data.qvel), data.qacc_warmstart

        return jax.lax.fori_loop(0, substeps, substep, (pose, jnp.zeros_like(pose.qvel)))[0]

    return lane_by_lane_on_a_cpu(advance)


def lane_by_lane_on_a_cpu(physics: Callable[..., Any]) -> Callable[..., Any]:
    """Two batched LAPACK calls at once deadlock on two cores (jaxlib 0.10), and a step has several."""
    return jax.custom_batching.sequential_vmap(physics) if on_cpu() else physics


def _with_c_friction_axes(source: mujoco.MjModel, data: Any) -> Any:
    """The C engine lines a capsule's friction pyramid up with its axis, and MJX does not if it is upright.

    Ant's legs often are, and without this a quarter of its steps differ.
    """
    contact = data._impl.contact
    normal, axis = contact.frame[:, 0], data.geom_xmat[contact.geom[:, 1], :, 2]
    along = axis - normal * jnp.sum(normal * axis, 1, keepdims=True)
    length = jnp.linalg.norm(along, axis=1, keepdims=True)
    capsule = jnp.asarray(source.geom_type == mujoco.mjtGeom.mjGEOM_CAPSULE.value)[contact.geom[:, 1]]
    along = jnp.where(capsule[:, None] & (length > 1e-6), along / length, contact.frame[:, 1])
    return data.tree_replace({"_impl.contact.frame": jnp.stack([normal, along, jnp.cross(normal, along)], 1)})


def c_engine(model: mujoco.MjModel, substeps: int) -> Engine:
    """MuJoCo's own library on every core, which on a CPU is several times as fast as MJX."""
    # Made here, since making them inside a callback crashes the process.
    pool, scratch = Rollout(nthread=usable_cores()), [mujoco.MjData(model) for _ in range(usable_cores())]
    one_at_a_time = threading.Lock()

    def on_host(state: Any, action: Any) -> np.ndarray:
        states, actions = (np.asarray(part, float).reshape(-1, part.shape[-1]) for part in (state, action))
        first = np.pad(states, ((0, 0), (1, 0)))  # a full state starts with the time
        control = np.repeat(np.nan_to_num(actions)[:, None], substeps, 1)
        path = np.empty((len(first), substeps, first.shape[1]))
        with one_at_a_time:
            models = [model] * len(first)
            pool.rollout(models, scratch, first, control, skip_checks=True, nstep=substeps, state=path)
        return path[:, -1, 1:].reshape(state.shape).astype(np.float32)

    def advance(pose: Pose, action: jax.Array) -> Pose:
        state = jnp.concatenate(pose)
        like = jax.ShapeDtypeStruct(state.shape, jnp.float32)
        after = jax.pure_callback(on_host, like, state, action, vmap_method="broadcast_all")
        return Pose(after[: model.nq], after[model.nq :])

    return advance


ENGINES = {"c": c_engine, "mjx": mjx_engine}
