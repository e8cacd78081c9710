"""Names for annotations."""

from datetime import timedelta
from typing import Any, TypeAlias

# Nested dicts, lists and tuples of tensors, arrays and plain values.
Tree: TypeAlias = Any
# A Layout, None, a function of path, dtype and ndim, or a tree of those.
Layouts: TypeAlias = Any
# Seconds. None is the communicator's timeout, and math.inf is for ever.
Timeout: TypeAlias = float | timedelta | None
