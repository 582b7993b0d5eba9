"""The `offjax` command, signalled once it has stored some file: stopping.py SIGNAL PATTERN ARGS..."""

import os
import signal
import sys
import threading
import time

from offjax.cli import app
from offjax.cli.common import set_up_for_sweeps


def main(number, pattern, arguments):
    set_up_for_sweeps()
    from offjax.store import cache
    from offjax.study.stages import train

    first = threading.Lock()

    def then_signal(save):
        def save_and_signal(path, *rest):
            save(path, *rest)
            if path.match(pattern) and first.acquire(blocking=False):
                handler = signal.getsignal(number)
                os.kill(os.getpid(), number)
                while signal.getsignal(number) is handler:  # the sweep's handler steps aside once it has run
                    time.sleep(0.01)

        return save_and_signal

    cache.save_arrays, train.save_tree = then_signal(cache.save_arrays), then_signal(train.save_tree)
    app(arguments)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
