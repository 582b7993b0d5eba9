"""Times rejax, in an environment of its own: rival_rejax.py SETTINGS_JSON. Prints compile and run seconds."""

import json
import sys
import time

import flax.linen as nn
import jax
import rejax


def main(settings: dict) -> None:
    rows, hidden = settings["steps"] * settings["lanes"], tuple(settings["hidden"])
    common = {
        "env": settings["env"],
        "total_timesteps": rows,
        "eval_freq": rows,
        "skip_initial_evaluation": True,
        "num_envs": settings["lanes"],
        "num_epochs": settings["updates"],
        "batch_size": settings["batch"],
        "buffer_size": rows,
        "fill_buffer": settings["warmup"] * settings["lanes"],
        "normalize_observations": True,
    }
    shape = {"hidden_layer_sizes": hidden, "activation": nn.leaky_relu}
    if settings["learner"] == "DQN":
        algorithm = rejax.DQN.create(**common, ddqn=False)
        algorithm = algorithm.replace(agent=algorithm.agent.clone(**shape))
    else:
        algorithm = rejax.TD3.create(**common)
        algorithm = algorithm.replace(
            actor=algorithm.actor.clone(**shape), critic=algorithm.critic.clone(**shape)
        )
    algorithm = algorithm.replace(eval_callback=lambda *_: 0.0)

    keys, times = jax.random.split(jax.random.PRNGKey(0), settings["seeds"]), []
    # Its documented way is one vmap over seeds. On a CPU one seed after another may be faster: take the best.
    for train in (jax.vmap(algorithm.train), lambda keys: jax.lax.map(algorithm.train, keys)):
        began = time.perf_counter()
        program = jax.jit(train).lower(keys).compile()
        compiled = time.perf_counter()
        jax.block_until_ready(program(keys))
        times.append((compiled - began, time.perf_counter() - compiled))
    print(json.dumps(min(times, key=lambda pair: pair[1])))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
