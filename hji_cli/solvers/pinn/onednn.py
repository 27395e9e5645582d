"""Send large float32 products to oneDNN on AMD's processors, whose AVX-512 MKL leaves unused.

torch picks oneDNN for a product that is *allowed* bfloat16 arithmetic, and oneDNN takes up that
offer only on Intel's matrix units. So here the allowance changes the library, not the precision.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch
from torch import Tensor

LARGE = 1_000_000  # multiplications in a product that repays oneDNN's 10 µs of setting up


def fast_products(multiplications: int, like: Tensor) -> AbstractContextManager[None]:
    """A context for products of about that size, on the device of `like`."""
    large = not torch.compiler.is_compiling() and multiplications >= LARGE and like.is_cpu
    return _allow_bfloat16() if large and _is_faster_and_exact() else nullcontext()


@cache
def _is_faster_and_exact() -> bool:
    cpu = torch.cpu.get_capabilities()
    is_amd = "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_f", False)
    if not (is_amd and torch.backends.mkldnn.is_available()):
        return False
    every_bit = torch.full((128, 128), 1 + 2**-23, dtype=torch.float32, device="cpu")
    with _allow_bfloat16():
        return torch.equal(every_bit @ torch.eye(128).to(every_bit), every_bit)


@contextmanager
def _allow_bfloat16() -> Iterator[None]:
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, products.fp32_precision = products.fp32_precision, "bf16"
    try:
        yield
    finally:
        products.fp32_precision = before
