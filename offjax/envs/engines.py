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

    @jax.jit
    @jax.default_matmul_precision("highest")
    def advance(pose: Pose, action: jax.Array) -> Pose:
        def substep(_: Any, carry: tuple[Pose, jax.Array]) -> tuple[Pose, jax.Array]:
            pose, warm_start = carry
            data = mjx.step(model, blank.replace(ctrl=action, qacc_warmstart=warm_start, **pose._asdict()))
            return Pose(data.qpos, data.qvel), data.qacc_warmstart

        return jax.lax.fori_loop(0, substeps, substep, (pose, jnp.zeros_like(pose.qvel)))[0]

    return advance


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
