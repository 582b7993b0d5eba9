"""From a table's rows to episodes of real steps. `stages.py` gives the order of the work."""

from typing import Literal

Ends = Literal["auto", "terminal", "time-limit"]
Layout = Literal["auto", "steps", "next-step", "same-step", "rlds", "dreamer"]
