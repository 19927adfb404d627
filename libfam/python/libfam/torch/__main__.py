# SPDX-License-Identifier: MIT
"""`python -m libfam.torch` compiles now what the first offload would, and prints its path."""

import sys

from .. import Error
from ._build import build
from ._offload import shim

try:
    print(build(shim.LIBRARY))
except Error as error:
    sys.exit(f"libfam: {error.strerror}")
