import os
import tempfile

# Tests and the commands that they start share compiled programs, apart from the user's own cache.
_CACHE = tempfile.TemporaryDirectory(prefix="offjax-tests-")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _CACHE.name)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("MUJOCO_GL", "disable")
# Test processes share the cores, and idle BLAS threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# They would each claim most of a GPU's memory. `offjax check` is what tries an accelerator.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
