"""Every benchmark, each in a process of its own. Prints the figures of docs/performance.md."""

import argparse
import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rejax", metavar="PYTHON", help="the interpreter of an environment with rejax")
    parser.add_argument("--d3rlpy", metavar="PYTHON", help="the same for d3rlpy")
    parser.add_argument("--paper", action="store_true", help="also time the whole study, and MJX's variants")
    options = parser.parse_args()
    for script, *arguments in (
        ["kernels.py"],
        ["training.py", *filter(None, [options.rejax])],
        *([["physics.py"]] if options.paper else []),
        ["commands.py", *["paper"] * options.paper],
        ["logs/speed.py", *(["--rival", options.d3rlpy] if options.d3rlpy else [])],
    ):
        subprocess.run([sys.executable, Path(__file__).parent / script, *arguments], check=True)
