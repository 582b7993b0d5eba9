"""The built-in feature maps of a sweep, by the name that a config gives."""

from collections.abc import Callable
from typing import NamedTuple

from offjax.agents.schedule import Schedule
from offjax.agents.training import make_learner
from offjax.features.feature_map import FeatureMap
from offjax.features.fourier import FourierMap
from offjax.features.neural import NeuralMap
from offjax.features.settings import FourierSettings
from offjax.spaces import Actions, Discrete, Listed


class MapSetup(NamedTuple):
    """What a task offers to build a map from."""

    actions: Actions
    obs_size: int
    train: Schedule
    fourier: FourierSettings


def _neural(setup: MapSetup) -> FeatureMap:
    assert not isinstance(setup.actions, Listed)  # only a log has such actions, and it trains nothing
    blocks = setup.actions.n if isinstance(setup.actions, Discrete) else 1
    return NeuralMap(make_learner(setup.actions, setup.train), setup.train.hidden[-1], blocks)


def _fourier(setup: MapSetup) -> FeatureMap:
    settings = setup.fourier
    return FourierMap(setup.actions, setup.obs_size, settings.size, settings.sharpness, settings.standardize)


FEATURE_MAPS: dict[str, Callable[[MapSetup], FeatureMap]] = {"neural": _neural, "fourier": _fourier}
