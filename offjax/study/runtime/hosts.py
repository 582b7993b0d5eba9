"""Several hosts on one sweep. Each takes its own batches of seeds, and they meet in the run folder."""

import math
import os
import secrets

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils

from offjax.errors import InputError
from offjax.store.files import write_atomically
from offjax.study.runtime.devices import keep_the_host_usable
from offjax.study.runtime.progress import Progress

POLL_SECONDS = 0.5


def connect(coordinator: str, processes: int | None, process_id: int | None) -> None:
    """Join a job. "auto" lets JAX detect a TPU slice or Slurm. It must come before any other use of JAX."""
    keep_the_host_usable()
    if coordinator == "auto":
        jax.distributed.initialize(local_device_ids=slurm_gpus())
    elif processes is None or process_id is None or not 0 <= process_id < processes:
        raise InputError("--coordinator HOST:PORT needs --processes N and a --process-id from 0 to N - 1")
    else:
        explicit = {"coordinator_bind_address": coordinator, "cluster_detection_method": "deactivate"}
        jax.distributed.initialize(coordinator, processes, process_id, **explicit)  # type: ignore[arg-type]


def slurm_gpus() -> list[int] | None:
    """This task's share of the GPUs that it sees. Left alone, JAX takes only one."""
    if "SLURM_LOCALID" not in os.environ or not (visible := os.environ.get("CUDA_VISIBLE_DEVICES")):
        return None
    gpus = range(len(visible.split(",")))
    tasks_here = math.ceil(int(os.environ["SLURM_NTASKS"]) / int(os.environ["SLURM_STEP_NUM_NODES"]))
    if "SLURM_GPUS_PER_TASK" in os.environ or len(gpus) < tasks_here:  # Slurm has shared them out already
        return list(gpus)
    return list(gpus[int(os.environ["SLURM_LOCALID"]) :: tasks_here])


class Hosts:
    """Hosts may finish hours apart, longer than a collective waits, so they wait for marker files instead."""

    def __init__(self, folder: epath.Path, progress: Progress) -> None:
        self.index, self.count, self._progress = jax.process_index(), jax.process_count(), progress
        self._markers = folder / ".hosts"

    @property
    def leading(self) -> bool:
        return self.index == 0

    def begin(self, ready: bool) -> None:
        """Learn whether the leader has prepared the folder, and agree on a name for this attempt."""
        if self.count > 1:
            attempt = int(multihost_utils.broadcast_one_to_all(np.int32(ready * (1 + secrets.randbits(30)))))
            if not attempt and not self.leading:
                raise InputError("process 0 could not start; its output says why")
            self._markers /= str(attempt)

    def meet(self, occasion: str) -> None:
        if self.count > 1:
            write_atomically(self._markers / f"{occasion}-{self.index}", b"")
            while not all((self._markers / f"{occasion}-{i}").exists() for i in range(self.count)):
                self._progress.stop.wait(POLL_SECONDS)
                self._progress.check()
