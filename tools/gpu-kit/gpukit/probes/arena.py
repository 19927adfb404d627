# SPDX-License-Identifier: MIT
"""An arena of CUDA's virtual memory, backed granule by granule as libfam's is."""

import functools
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

from .. import MIB
from ..driver import ON_GPU_0, READ_AND_WRITE, Driver
from ..job import Job
from .tensors import copy_at, copy_on_host, require_equal

GRANULES = 1024


class Arena:
    def __init__(self, driver: Driver, granule: int) -> None:
        self._driver, self._granule, self._next = driver, granule, 1
        self._base = driver.make("cuMemAddressReserve", GRANULES * granule, 0, 0, 0)
        self._granules = range(self._base, self._base + GRANULES * granule, granule)
        for address in self._granules:
            memory = driver.make("cuMemCreate", granule, ON_GPU_0, 0)
            driver.call("cuMemMap", address, granule, 0, memory, 0)
            driver.call("cuMemSetAccess", address, granule, READ_AND_WRITE, 1)
            driver.call("cuMemRelease", memory)

    def place(self, like: Tensor) -> Tensor:
        """A copy that lies across the border of two granules."""
        address = self._granules[self._next] - 512
        self._next += like.nbytes // self._granule + 2
        return copy_at(self._driver, address, like)

    def release(self) -> None:
        self._driver.synchronize()
        for address in self._granules:
            self._driver.call("cuMemUnmap", address, self._granule)
        self._driver.call("cuMemAddressFree", self._base, GRANULES * self._granule)


def use(job: Job, driver: Driver, memory: Arena) -> None:
    n = job.sized(8192, 64)
    outside = [torch.randn(n, n, device=job.device.name).bfloat16() for _ in range(3)]
    with job.part("cuMemcpyAsync"):
        require_equal([memory.place(outside[0])], outside[:1])
        there_and_back = memory.place(copy_on_host(driver, memory.place(outside[1])))
        require_equal([there_and_back], outside[1:2])
        job.note("cuMemcpyAsync", "right")
    with job.part("cudaMemcpyAsync"):
        tensor = memory.place(outside[0])
        require_equal([tensor.cpu()], [outside[0].cpu()])
        require_equal([tensor.copy_(outside[1].cpu())], outside[1:2])
        require_equal([tensor.copy_(memory.place(outside[2]))], outside[2:])
        job.note("cudaMemcpyAsync", "right")
    kernels: dict[str, Callable[..., Tensor]] = {"kernel": torch.add, "cuBLAS": torch.mm}
    for name, kernel in kernels.items():
        with job.part(name):
            times, inside = {}, [memory.place(tensor) for tensor in outside]
            for place, (a, b, out) in {"outside": outside, "inside": inside}.items():
                work = functools.partial(kernel, a, b, out=out)
                times[f"seconds_{place}"] = job.device.seconds(work)
            require_equal(inside, outside)
            job.note(name, times)
    with job.part("NCCL"):
        job.device.join_group()
        source, target = memory.place(outside[0]), memory.place(outside[1])
        dist.all_reduce(source)
        dist.all_gather_into_tensor(target, source)
        require_equal([source, target], [outside[0]] * 2)
        job.note("NCCL", "right")


def arena(job: Job) -> str:
    driver = Driver(job.device.driver_library)
    granularity = driver.make("cuMemGetAllocationGranularity", ON_GPU_0, 0)
    free, _ = job.device.module.mem_get_info()
    wanted = min(job.sized(40 * MIB, granularity), free * 3 // 4 // GRANULES)
    granule, start = wanted // granularity * granularity, time.perf_counter()
    memory = Arena(driver, granule)
    seconds = time.perf_counter() - start
    job.note("backing", {"granularity": granularity, "granule": granule, "seconds": seconds})
    use(job, driver, memory)
    start = time.perf_counter()
    memory.release()
    job.note("release_seconds", time.perf_counter() - start)
    return f"{GRANULES} granules of {granule / MIB:.3g} MiB are backed in {seconds:.2f} s"
