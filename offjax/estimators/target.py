"""The policy to evaluate, and what it would do along a log."""

import dataclasses
import functools

import jax
import numpy as np

from offjax.errors import InputError
from offjax.estimators.problem import Problem
from offjax.features.reducer import next_choices, start_choices
from offjax.policy import Choices, Policy, PolicyLike, equally, policy_on
from offjax.spaces import Actions


@dataclasses.dataclass(frozen=True)
class Target:
    """`policy` is None for whatever made the log, which is known only by its logged actions."""

    problem: Problem
    actions: Actions
    policy: Policy | None

    @functools.cached_property
    def now(self) -> Choices:
        """At each row's observation."""
        log = self.problem.log
        if self.policy is None:
            return equally(log.action[:, None])
        return self.policy.along(jax.random.key(self.problem.seed), log.obs)

    @functools.cached_property
    def following(self) -> Choices:
        """At each row's next observation."""
        last = self.problem.log.last
        if self.policy is None:
            # An episode's last action stands in for the one that would have followed it.
            return self.now.at(np.arange(len(last)) + ~last)
        return next_choices(self.policy, self.problem.transitions, self.problem.seed)

    @functools.cached_property
    def at_starts(self) -> Choices:
        if self.policy is None:
            return self.now.at(self.problem.log.step == 0)
        return start_choices(self.policy, self.problem.starts, self.problem.seed)


def target_of(problem: Problem, policy: PolicyLike) -> Target:
    if not (isinstance(policy, str) and policy == "logged"):
        checked = policy_on([problem.log], policy)
        return Target(problem, checked.actions, checked)
    if problem.given_starts is not None:
        raise InputError("the logged policy is known only along the log, so it cannot be given starts")
    return Target(problem, policy_on([problem.log], "uniform").actions, None)
