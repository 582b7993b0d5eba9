import sys

import numpy as np
import pytest
from sweeps import own_code

from offjax.store.files import digest
from offjax.store.fingerprints import function_fingerprint
from offjax.store.spec import fresh_imports, load_spec
from offjax.user_function import UserFunction

# Each answers 0 at the probe whatever the weight, which matters only at other observations.
WAYS_TO_HOLD_A_WEIGHT = {
    "traced": "W = jnp.zeros(5000).at[-1].set(weight())\ndef act(obs): return W[obs.astype(int)]",
    "jitted inside NumPy": "W = weight()\nf = jax.jit(lambda x: W * x)\n"
    "def act(obs): return f(np.asarray(obs))",
    "global": "W = weight()\ndef act(obs): return np.asarray(obs) * W",
    "closure": "act = (lambda w: lambda obs: np.asarray(obs) * w)(weight())",
    "default": "def act(obs, w=weight()): return np.asarray(obs) * w",
    "attribute": "class Net:\n    def __call__(self, obs): return np.asarray(obs) * self.w\n"
    "act = Net()\nact.w = weight()",
    "class": "class Net:\n    w = weight()\n    @property\n    def gain(self): return self.w\n"
    "def act(obs): return np.asarray(obs) * Net().gain",
    "neighbour": "import neighbour\ndef act(obs): return np.asarray(obs) * neighbour.W",
    "read at each call": "def act(obs): return np.asarray(obs) * weight()",
    "cached": "import functools\nonce = functools.cache(weight)\n"
    "def act(obs): return np.asarray(obs) * once()",
    "callback": "W = weight()\ndef act(obs): return jax.pure_callback(lambda x: x * np.float32(W), obs, obs)",
    "unseeded noise": "W, rng = weight(), np.random.default_rng()\n"
    "def act(obs): return obs * W + rng.random(obs.shape)",
    "recursive": "W = weight()\ndef act(obs, n=2): return act(np.asarray(obs), n - 1) if n else obs * W",
}


def fingerprint(spec):
    with fresh_imports():
        return function_fingerprint(UserFunction("act", load_spec(spec), (np.zeros((4, 1), np.float32),)))


@pytest.mark.parametrize("way", WAYS_TO_HOLD_A_WEIGHT)
def test_a_fingerprint_changes_with_a_weight_and_only_then(way, tmp_path):
    reader = f"def weight(): return float(open({str(tmp_path / 'w.txt')!r}).read())\n"
    (tmp_path / "neighbour.py").write_text(f"{reader}W = weight()")
    spec, found = own_code(tmp_path, reader + WAYS_TO_HOLD_A_WEIGHT[way]) + "act", []
    for weight in ("1", "1", "1.001"):
        (tmp_path / "w.txt").write_text(weight)
        found.append(fingerprint(spec))
    assert found[0] == found[1] != found[2]
    assert "neighbour" not in sys.modules


def test_code_counts_and_comments_do_not(tmp_path):
    bodies = [
        "np.asarray(obs) * 2",
        "np.asarray(obs) * 2  # doubled\n\ndef other(): pass",
        "np.asarray(obs) ** 2",
    ]
    first, commented, changed = (
        fingerprint(own_code(tmp_path, f"def act(obs): return {body}") + "act") for body in bodies
    )
    assert first == commented != changed


def test_what_cannot_be_read_is_never_taken_for_the_same(tmp_path, caplog):
    spec = (
        own_code(
            tmp_path, "import threading\nS = threading.Lock()\ndef act(obs): return S and np.asarray(obs)"
        )
        + "act"
    )
    assert fingerprint(spec) != fingerprint(spec)
    assert "cannot tell" in caplog.text


def test_a_digest_sees_shape_and_type():
    zeros = np.zeros(4, np.float32)
    assert len({digest(zeros), digest(zeros.reshape(2, 2)), digest(zeros.view(np.int32))}) == 3
