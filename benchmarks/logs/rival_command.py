"""Running `rival_fqe.py` in d3rlpy's own environment."""

import json
import subprocess
from pathlib import Path

import cloudpickle
import numpy as np
from controllers import Controller


def fqe_curve(python: str, path: Path, policy: Controller, *options: str) -> np.ndarray:
    """Rows of seconds, steps and value."""
    command = [python, str(Path(__file__).with_name("rival_fqe.py")), str(path), *options]
    done = subprocess.run(command, input=cloudpickle.dumps(policy), capture_output=True, check=True)
    return np.array(json.loads(done.stdout))
