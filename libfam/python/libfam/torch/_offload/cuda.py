# SPDX-License-Identifier: MIT
"""How native/cuda.cpp is compiled for the CUDA build of PyTorch that is installed."""

import errno
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from ..._errors import error
from .._build import TORCH, Library, include_directories

NATIVE = Path(__file__).with_name("native")
STAND_INS = NATIVE / "cuda/include"
TOOLKIT = Path("/usr/local/cuda")
# native/cuda/forwarder.hpp must know every virtual of the allocator, and releases add some.
OLDEST, NEWEST = (2, 11), (2, 16)


def _candidates(major: int) -> Iterator[Path]:
    """The headers that came with PyTorch are first, since they match its libraries."""
    for site in (TORCH.parent, *map(Path, filter(os.path.isabs, sys.path))):
        yield site / f"nvidia/cu{major}/include"
        yield site / "nvidia/cuda_runtime/include"
    conda = [directory.parent for directory in include_directories()]
    named = [Path(path) for name in ("CUDA_HOME", "CUDA_PATH") if (path := os.environ.get(name))]
    for prefix in (*conda, *named, TOOLKIT):
        yield from sorted(prefix.absolute().glob("targets/*-linux/include"))
        yield prefix.absolute() / "include"


def _major_version(directory: Path) -> int | None:
    """Of the runtime whose headers are there, if they are."""
    if not all(os.path.isfile(directory / name) for name in ("cuda.h", "cuda_runtime.h")):
        return None
    try:
        text = (directory / "cuda_runtime_api.h").read_text(errors="replace")
    except OSError:
        return None
    found = re.search(r"^#define\s+CUDART_VERSION\s+(\d+)", text, re.MULTILINE)
    return int(found[1]) // 1000 if found else None


def _find_headers(major: int) -> Path:
    others = ""
    for directory in dict.fromkeys(_candidates(major)):
        found = _major_version(directory)
        if found == major:
            return directory
        if found is not None:
            others += f" ({directory} has those of CUDA {found})"
    wheel = f"nvidia-cuda-runtime=={major}.*" if major > 12 else f"nvidia-cuda-runtime-cu{major}"
    raise error(
        errno.ENOENT,
        f"cannot find the headers of CUDA {major}, for which PyTorch {torch.__version__} is built"
        f"{others}; run `pip install '{wheel}'` or `conda install cuda-cudart-dev`, "
        "or set CUDA_HOME to a toolkit",
    )


def _cuda_of_torch() -> int:
    """The major version, if this PyTorch will do."""
    if torch.version.cuda is None:
        cause = f"PyTorch {torch.__version__} is not built for CUDA"
        raise error(errno.ENOTSUP, f"{cause}; install a build that is")
    series = tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2])
    if not OLDEST <= series <= NEWEST:
        known = f"{OLDEST[0]}.{OLDEST[1]} to {NEWEST[0]}.{NEWEST[1]}"
        cause = f"offload on CUDA does not support PyTorch {torch.__version__}"
        raise error(errno.ENOTSUP, f"{cause}; install one from {known}")
    return int(torch.version.cuda.partition(".")[0])


def library() -> Library:
    major = _cuda_of_torch()
    headers = _find_headers(major)
    # Naming the compiler's own directory would break the order that libstdc++ relies on.
    options = [] if headers == Path("/usr/include") else [f"-isystem{headers}"]
    if not (headers / "crt/host_defines.h").exists():
        options.append(f"-isystem{STAND_INS}")
    options += ["-ltorch_cuda", "-lc10_cuda"]
    # By its soname this is the runtime that PyTorch has loaded. If it is not beside the headers,
    # the loader still finds its symbols, through libc10_cuda.
    runtimes = [headers.parent / name / f"libcudart.so.{major}" for name in ("lib", "lib64")]
    options += [str(runtime) for runtime in runtimes if runtime.exists()][:1]
    own = [NATIVE / "backend.hpp", *sorted((NATIVE / "cuda").rglob("*.h*"))]
    return Library([NATIVE / "cuda.cpp"], [*own, headers / "cuda_runtime_api.h"], options)
