"""`python -m treecomm.explain`: shows what a reshard would cost. `--help` has its arguments."""

import os
import sys

from . import _core, _reports
from ._errors import Error

if __name__ == "__main__":
    try:
        sys.stdout.write(_core.explain_command(list(map(os.fsencode, sys.argv[1:]))))
    except Error as error:
        sys.exit(f"explain: {error}")
else:
    # An import of this module would otherwise hide the function `treecomm.explain`.
    sys.modules[__name__] = _reports.explain  # type: ignore[assignment]
