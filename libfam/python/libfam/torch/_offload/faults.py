# SPDX-License-Identifier: MIT
"""The exception for a fault of a block's tiers."""

import errno
from typing import Any

from ..._errors import Error


class TierError(Error, RuntimeError):
    """A tier has failed. An operator can raise only a RuntimeError, so this is one too."""

    def __reduce__(self) -> tuple[Any, ...]:
        return TierError, (self.errno, self.strerror)


def as_tier_error(failure: Error) -> Error:
    """Unless it is for a lack of room."""
    if failure.errno in (errno.ENOSPC, errno.ENOMEM):
        return failure
    return TierError(failure.errno, failure.strerror)
