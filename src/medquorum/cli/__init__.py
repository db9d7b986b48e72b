"""The command line: parse, call, present."""

import gc
import os

from medquorum.base.machine import ONE_THREAD_EACH


def main() -> None:
    for name, value in ONE_THREAD_EACH.items():
        os.environ.setdefault(name, value)
    # Imports make many lasting objects, which the collector would otherwise keep going through.
    gc.set_threshold(50_000)

    from medquorum.cli.app import run

    try:
        run()
    finally:
        # And once more on the way out.
        gc.freeze()
