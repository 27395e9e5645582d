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
def has_bfloat16_products() -> bool:
    return _has_onednn_and("avx512_bf16")


@cache
def _is_faster_and_exact() -> bool:
    if "AMD" not in torch.cpu.get_capabilities().get("cpu_name", ""):
        return False
    if not _has_onednn_and("avx512_f"):
        return False
    every_bit = torch.full((128, 128), 1 + 2**-23, dtype=torch.float32, device="cpu")
    with _allow_bfloat16():
        return torch.equal(every_bit @ torch.eye(128).to(every_bit), every_bit)


def _has_onednn_and(instructions: str) -> bool:
    return torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get(
        instructions, False
    )


@contextmanager
def _allow_bfloat16() -> Iterator[None]:
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, products.fp32_precision = products.fp32_precision, "bf16"
    try:
        yield
    finally:
        products.fp32_precision = before
