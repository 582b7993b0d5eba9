"""d3rlpy's FQE on one benchmark log. Run it with the Python of an environment that has d3rlpy.

It reads the pickled policy from stdin, and prints a JSON list of
[seconds of training, gradient steps, value at the starts].
"""

import argparse
import contextlib
import json
import pickle
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import d3rlpy
import numpy as np
import torch

STEPS_PER_RECORD = 250


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--threads", type=int, default=1, help="with 1, seconds are CPU seconds")
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--target-every", type=int, default=25)
    parser.add_argument("--batch", type=int, default=100)
    parser.add_argument("--stop-within", type=float, default=0, help="this share of the true value")
    args = parser.parse_args()
    with contextlib.redirect_stdout(sys.stderr):
        curve = train(args)
    print(json.dumps(curve))


def train(args: argparse.Namespace) -> list[tuple[float, int, float]]:
    torch.set_num_threads(args.threads)
    d3rlpy.seed(0)
    rng, log = np.random.default_rng(0), dict(np.load(args.log))
    policy, discrete = pickle.load(sys.stdin.buffer), log["action"].dtype.kind == "i"
    obs = log["obs"]
    if obs.ndim == 1:
        inputs, decode = np.eye(obs.max() + 1, dtype=np.float32)[obs], lambda x: x.argmax(1)
    else:
        mean, spread = obs.mean(0), np.maximum(obs.std(0), 1e-9)
        inputs, decode = (obs - mean) / spread, lambda x: x * spread + mean

    def act(x: np.ndarray) -> np.ndarray:
        chosen = policy(decode(x))
        if discrete and chosen.ndim == 2:
            chosen = (rng.random((len(x), 1)) > chosen.cumsum(1)[:, :-1]).sum(1)
        return chosen if discrete else chosen.astype(np.float32)

    target = SimpleNamespace(
        impl=SimpleNamespace(predict_best_action=lambda x: torch.as_tensor(act(x.numpy())))
    )
    dataset = d3rlpy.dataset.MDPDataset(
        inputs,
        log["action"] if discrete else log["action"].astype(np.float32),
        log["reward"].astype(np.float32),
        log["terminated"],
        timeouts=log["truncated"],
    )
    config = d3rlpy.ope.FQEConfig(
        learning_rate=args.learning_rate, target_update_interval=args.target_every, batch_size=args.batch
    )
    fqe = (d3rlpy.ope.DiscreteFQE if discrete else d3rlpy.ope.FQE)(algo=target, config=config)
    fqe.build_with_dataset(dataset)
    starts = inputs[np.roll(log["terminated"] | log["truncated"], 1)]
    clock = time.process_time if args.threads == 1 else time.perf_counter
    curve, spent = [], 0.0
    while spent < args.seconds:
        began = clock()
        for _ in range(STEPS_PER_RECORD):
            fqe.update(dataset.sample_transition_batch(args.batch))
        spent += clock() - began
        curve.append((spent, fqe.grad_step, float(fqe.predict_value(starts, act(starts)).mean())))
        if abs(curve[-1][2] / log["truth"][0] - 1) < args.stop_within:
            break
    return curve


if __name__ == "__main__":
    main()
