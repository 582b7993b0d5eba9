"""The return that Stable-Baselines3's TD3 reaches on Hopper after so many core-seconds.

It needs `stable-baselines3` and `gymnasium[mujoco]`. Run: python benchmarks/rival_sb3.py 800 1600
"""

import sys
import time

import gymnasium
import numpy as np
import torch
from stable_baselines3 import TD3
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise

TASK = "Hopper-v4"


def main(budgets: list[float]) -> None:
    torch.set_num_threads(1)  # more threads would spend more core-seconds on each update
    # The settings of RL Baselines3 Zoo for MuJoCo; the rest are the library's defaults.
    noise = NormalActionNoise(np.zeros(3), np.full(3, 0.1))
    model = TD3("MlpPolicy", TASK, learning_starts=10_000, action_noise=noise, seed=0, device="cpu")
    spent = 0.0
    for budget in sorted(budgets):
        while spent < budget:
            began = time.process_time()
            model.learn(500, reset_num_timesteps=False)
            spent += time.process_time() - began
        mean, deviation = evaluate_policy(model, Monitor(gymnasium.make(TASK)), n_eval_episodes=20)
        print(f"{spent:.0f} core-s, {model.num_timesteps} steps: {mean:.0f} +- {deviation:.0f}", flush=True)


if __name__ == "__main__":
    main([float(budget) for budget in sys.argv[1:]])
