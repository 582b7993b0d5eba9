"""A sweep with no simulator: which of two logs pins down the value of a policy? Run with an output folder."""

import sys
from pathlib import Path

import numpy as np
import xarray as xr

import offjax

THERMOSTAT = Path(__file__).with_name("thermostat.py")


def write_log(path: Path, exploration: float, episodes: int = 400, steps: int = 25) -> None:
    """Stands in for a real log: a controller that is twice as eager as the target."""
    rng = np.random.default_rng(0)
    obs, action = np.zeros((episodes, steps + 1)), np.zeros((episodes, steps))
    obs[:, 0] = rng.standard_normal(episodes)
    for t in range(steps):
        action[:, t] = -0.4 * obs[:, t] + exploration * rng.standard_normal(episodes)
        obs[:, t + 1] = 0.9 * obs[:, t] + action[:, t] + 0.3 * rng.standard_normal(episodes)
    np.savez(
        path,
        episode=np.repeat(np.arange(episodes), steps),
        obs=obs[:, :-1].ravel(),
        action=action.ravel(),
        reward=-(obs[:, :-1].ravel() ** 2),
        next_obs=obs[:, 1:].ravel(),
        terminated=np.zeros(action.size, bool),
    )


def main(out: Path) -> xr.Dataset:
    out.mkdir(parents=True, exist_ok=True)
    logs = {"exploring": out / "exploring.npz", "rigid": out / "rigid.npz"}
    write_log(logs["exploring"], exploration=0.3)
    write_log(logs["rigid"], exploration=0)
    config = {
        "tasks": ["thermostat"],
        "logs": {name: str(path) for name, path in logs.items()},
        "target": f"{THERMOSTAT}:gentle",
        "features": [f"{THERMOSTAT}:quadratic", "fourier"],
        "fourier": {"size": 32},
        "seeds": 1,
        "gamma": 0.9,
        "ridges": [1e-6],
    }
    return offjax.sweep(config, out / "run")


if __name__ == "__main__":
    results = main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/logs"))
    print(
        results[["value", "standard_error", "leak"]].sel(estimator="lstd").squeeze(drop=True).to_dataframe()
    )
