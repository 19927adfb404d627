# SPDX-License-Identifier: MIT
"""Device tensors on memory that PyTorch has not allocated."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..driver import Driver
from ..job import require


def copy_at(driver: Driver, address: int, like: Tensor) -> Tensor:
    """A copy of a contiguous tensor, which lies at `address` and claims to be on the device."""
    driver.copy(address, like.data_ptr(), like.nbytes)
    storage = torch._C._construct_storage_from_data_pointer(address, like.device, like.nbytes)
    tensor = like.new_empty(0).set_(storage, 0, like.shape, like.stride())
    require(tensor.data_ptr() == address, "the tensor is not where it was put")
    return tensor


def copy_on_host(driver: Driver, like: Tensor) -> Tensor:
    return copy_at(driver, driver.allocate_pinned(like.nbytes), like)


def require_equal(found: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """A kernel reads them, so that no copy is relied on."""
    for index, (one, other) in enumerate(zip(found, expected, strict=True)):
        wrong = int(one.ne(other).sum())
        require(wrong == 0, f"{wrong} of the {one.numel()} values of tensor {index} differ")
