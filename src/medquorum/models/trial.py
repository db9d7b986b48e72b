"""The child process of `vetting`: checks and runs the model file on its standard input."""

import faulthandler
import sys
from pathlib import Path

import numpy as np

from medquorum.base.errors import explain
from medquorum.models import archive, vetting
from medquorum.models.graph_rules import GraphError, check_graph
from medquorum.models.model import Model
from medquorum.scans.scan import Scan


def main() -> None:
    # Ends this process even if the parent that watches it was killed.
    faulthandler.dump_traceback_later(vetting.MAX_SECONDS + 5, exit=True)
    source = Path("model")
    contents = archive.unpack(sys.stdin.buffer.read(), source)
    try:
        for name, part in contents.parts.items():
            if name != archive.CARD:
                check_graph(part)
        noise = np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8)
        Model(contents, source, threads=1).opinion(Scan.from_array(noise))
    except Exception as error:
        reason = explain(error)[:300]
        reason = reason if isinstance(error, GraphError) else f"its trial run failed ({reason})"
        sys.stdout.buffer.write(reason.encode("unicode_escape"))
        sys.exit(vetting.REFUSED)


if __name__ == "__main__":
    main()
