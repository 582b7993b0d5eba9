"""The settings of the built-in feature maps. A config is read before JAX is loaded, so they stand apart."""

from pydantic import PositiveFloat, PositiveInt

from offjax.agents.schedule import Settings


class FourierSettings(Settings):
    size: PositiveInt = 256
    sharpness: PositiveFloat = 1.0  # over the median squared distance between target rows
    standardize: bool = True
