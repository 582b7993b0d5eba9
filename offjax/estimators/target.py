"""The policy to evaluate, and what it would do along a log."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from offjax.data.distinct import index_in
from offjax.data.log import scored_among
from offjax.errors import InputError
from offjax.estimators.problem import Problem
from offjax.features.reducer import logged_transitions, next_choices, start_choices
from offjax.policy import BATCH_VALUES, MAX_EXACT_ACTIONS, Choices, Policy, PolicyLike, equally, policy_on
from offjax.spaces import Actions

SAME_ACTION = 1e-4  # of the logged range; continuous actions this close differ only by rounding


@dataclasses.dataclass(frozen=True)
class Target:
    """`policy` is None for whatever made the log, which is known only by its logged actions."""

    problem: Problem
    actions: Actions
    policy: Policy | None
    scored: bool = False  # given as columns of the log, and so unknown at any other observation
    cache: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @property
    def discrete(self) -> bool:
        return self.actions.levels is not None

    @property
    def few_actions(self) -> bool:
        return self.discrete and self.actions.n <= MAX_EXACT_ACTIONS

    @property
    def doubts(self) -> tuple[str, ...]:
        policy, log = self.policy, self.problem.log
        if policy is None or policy.source is None or policy.kind != "probabilities" or log.action_labels:
            return ()
        from_zero = self.actions.levels is not None and self.actions.levels.min() == 0
        # Among many ids, few of which are logged, a missing 0 says nothing.
        if (
            not from_zero
            or log.action.min() <= 0
            or self.actions.n > max(MAX_EXACT_ACTIONS, 2 * len(np.unique(log.action)))
        ):
            return ()
        return (
            f"The policy's probabilities were read as those of the actions 0 to {self.actions.n - 1}, but 0 "
            "is never logged, so they may be meant to count from 1. Return actions, or number them from 0.",
        )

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
        log = self.problem.log
        if self.policy is None:
            # An episode's last action stands in for the one that would have followed it.
            return self.now.at(np.arange(len(log.last)) + ~log.last)
        if log.terminated.all():
            return self.now
        return next_choices(self.policy, logged_transitions(log), self.problem.seed)

    @functools.cached_property
    def at_starts(self) -> Choices:
        if self.policy is None:
            return self.now.at(self.problem.log.step == 0)
        return start_choices(self.policy, self.problem.starts, self.problem.seed)

    @functools.cached_property
    def likelihood(self) -> np.ndarray:
        """Its chance of each logged action. For a sampler it is an unbiased estimate."""
        log, levels = self.problem.log, self.actions.levels
        if self.policy is None or self.policy.kind != "probabilities" or self.few_actions:
            return self.chance(self.now, log.action)
        assert levels is not None
        taken, key = index_in(levels, log.action), jax.random.key(self.problem.seed)
        parts = np.array_split(
            np.arange(len(taken)), min(len(taken), 1 + len(taken) * len(levels) // BATCH_VALUES)
        )
        rows = (self.policy.distribution(key, log.obs[part]).probabilities for part in parts)
        return np.concatenate(
            [p[np.arange(len(p)), taken[part]] for p, part in zip(rows, parts, strict=True)]
        )

    def chance(self, choices: Choices, action: np.ndarray) -> np.ndarray:
        """The probability that each row's choices give its action."""
        action = action.reshape(len(action), -1)
        slack = 0 if self.discrete else SAME_ACTION * np.ptp(self.problem.log.action.astype(float), axis=0)
        total = np.zeros(len(action))
        for option, probability in zip(choices.actions.swapaxes(0, 1), choices.probabilities.T, strict=True):
            gap = np.subtract(option.reshape(action.shape), action, dtype=float)
            total += probability * (abs(gap) <= slack).all(1)
        return total


def target_of(problem: Problem, policy: PolicyLike) -> Target:
    if not (isinstance(policy, str) and policy == "logged"):
        checked = policy_on([problem.log], policy)
        return Target(problem, checked.actions, checked, bool(scored_among([policy])))
    if problem.given_starts is not None:
        raise InputError("the logged policy is known only along the log, so it cannot be given starts")
    return Target(problem, policy_on([problem.log], "uniform").actions, None)
