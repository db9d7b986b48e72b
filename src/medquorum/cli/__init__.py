"""The command line: parse, call, present."""

import os


def main() -> None:
    # Work is spread over whole pictures; further pools inside the libraries would only fight it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")

    from medquorum.cli.app import run

    run()
