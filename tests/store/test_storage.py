import errno
import threading
import time

import filelock
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from etils import epath

import offjax
from offjax.agents.networks import Scaler
from offjax.store import checkpoints, lock
from offjax.store.files import DamagedError
from offjax.store.packed import pack, unpack

TREE = {"scaler": Scaler(np.arange(3.0), np.ones(3)), "empty": np.zeros(0)}


def test_packing_keeps_every_bit():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 10, 40, 7)) * 10.0 ** rng.integers(-9, 9, 7)
    blocks = offjax.Moments(x.mT @ x, x.mT @ y, y.mT @ y, x.sum(1), np.full(10, 40.0))
    packed = pack(blocks)
    for name, leaf in vars(unpack(packed)).items():
        assert leaf.tobytes() == getattr(blocks, name).tobytes()
    assert packed.matrices.nbytes < 0.7 * 3 * blocks.cov.nbytes


def test_a_checkpoint_is_a_named_tree_that_orbax_alone_can_read(tmp_path):
    checkpoints.save_tree(epath.Path(tmp_path / "tree"), TREE)
    assert ocp.StandardCheckpointer().restore(tmp_path / "tree")["scaler"]["mean"].tolist() == [0, 1, 2]


def test_a_simulators_whole_state_survives_a_checkpoint(tmp_path):
    like = jax.eval_shape(offjax.make_env("brax:inverted_pendulum").reset, jax.random.key(0))
    state = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), like)
    checkpoints.save_tree(path := epath.Path(tmp_path / "state"), state)
    assert jax.tree.all(jax.tree.map(np.array_equal, checkpoints.load_tree(path, like), state))


def test_a_failing_network_is_not_taken_for_damage(tmp_path, monkeypatch):
    checkpoints.save_tree(path := epath.Path(tmp_path / "tree"), TREE)
    restore, faults = ocp.Checkpointer.restore, []

    def flaky(*args, **options):
        if faults:
            raise faults.pop()
        return restore(*args, **options)

    def unreachable(_):
        raise OSError(errno.EHOSTUNREACH, "No route to host")

    monkeypatch.setattr(ocp.Checkpointer, "restore", flaky)
    faults[:] = [ValueError("UNAVAILABLE")]
    assert checkpoints.load_tree(path, TREE)["scaler"].mean.tolist() == [0, 1, 2]
    faults[:] = [ValueError("DATA_LOSS")] * 2
    with pytest.raises(DamagedError):
        checkpoints.load_tree(path, TREE)
    faults[:] = [ValueError("UNAVAILABLE")]
    monkeypatch.setattr(type(path), "read_bytes", unreachable)
    with pytest.raises(OSError, match="No route"):
        checkpoints.load_tree(path, TREE)


def test_without_file_locks_a_lease_turns_a_second_job_away_until_it_lapses(tmp_path, monkeypatch):
    def unsupported(*_, **__):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(filelock.FileLock, "acquire", unsupported)
    folder = epath.Path(tmp_path)
    (folder / ".leases").mkdir()
    (folder / ".leases" / "killed").write_text(str(time.time() - lock.LEASE_SECONDS))
    with lock.locked(folder), pytest.raises(offjax.InputError, match="another job"), lock.locked(folder):
        pass
    with lock.locked(folder):
        assert len(list((folder / ".leases").iterdir())) == 2


def test_a_job_that_claims_while_another_is_claiming_is_seen(tmp_path, monkeypatch):
    folder, write, rivals = epath.Path(tmp_path), lock.write_atomically, []

    def write_after_a_rival(path, data):
        monkeypatch.setattr(lock, "write_atomically", write)
        rivals.append(lock.leased(folder))
        rivals[0].__enter__()
        write(path, data)

    monkeypatch.setattr(lock, "write_atomically", write_after_a_rival)
    with pytest.raises(offjax.InputError, match="another job"), lock.leased(folder):
        pass
    rivals[0].__exit__(None, None, None)


def test_a_lease_is_renewed_again_after_a_failed_renewal(tmp_path, monkeypatch):
    write, calls, renewed = lock.write_atomically, [], threading.Event()

    def second_fails(path, data):
        calls.append(path)
        if len(calls) == 2:
            raise OSError("the network is down")
        write(path, data)
        if len(calls) > 2:
            renewed.set()

    monkeypatch.setattr(lock, "write_atomically", second_fails)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.06)
    with lock.leased(epath.Path(tmp_path)):
        assert renewed.wait(60)
