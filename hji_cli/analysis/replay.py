"""A recorded graph replayed in NumPy, for the latency that a control loop needs.

On one state nearly all of torch's time is overhead. Here every node keeps one buffer, so a view
costs nothing, and an operation is one NumPy call with its output given. What has no translation
here runs in torch.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from hji_cli.analysis.recording import node_values, operation_name

Step = Callable[[], Any]

_SAME_NAME = "abs ceil cos exp floor isnan log maximum minimum remainder sign sin sqrt tanh"
UFUNCS: dict[str, Any] = {name: getattr(np, name) for name in _SAME_NAME.split()} | {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide},
    **{"neg": np.negative, "pow": np.power, "sgn": np.sign, "reciprocal": np.reciprocal},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal, "clamp_min": np.maximum, "clamp_max": np.minimum},
    **{"bitwise_and": np.bitwise_and, "bitwise_or": np.bitwise_or, "bitwise_not": np.invert},
}
REDUCTIONS: dict[str, Any] = {"sum": np.add, "amin": np.minimum, "amax": np.maximum}
REDUCTIONS |= {"all": np.logical_and, "any": np.logical_or}
# These only move numbers about, provided that their indices are constant.
REARRANGEMENTS = {"cat", "stack", "clone", "copy", "repeat", "roll", "flip", "constant_pad_nd"}
REARRANGEMENTS |= {"select_scatter", "slice_scatter", "select_backward", "slice_backward", "index"}


class Replay:
    """Call it with arrays of the examples' shapes. It returns arrays of its graph's results."""

    def __init__(self, module: GraphModule, *examples: Tensor):
        values = node_values(module, *(example.clone() for example in examples))
        nodes = list(module.graph.nodes)
        self._inputs = [values[node].numpy() for node in nodes[: len(examples)]]
        self._outputs = [values[node].numpy() for node in nodes[-1].args[0]]
        self._lock = threading.Lock()
        operations = [node for node in nodes if node.op == "call_function"]
        self._steps = [step for node in operations for step in _steps(node, values)]

    def __call__(self, *arguments: Any) -> list[np.ndarray]:
        with self._lock, np.errstate(all="ignore"):
            for buffer, argument in zip(self._inputs, arguments, strict=True):
                buffer[...] = argument
            for step in self._steps:
                step()
            return [output.copy() for output in self._outputs]


def _steps(node: Node, values: dict[Node, Any]) -> list[Step]:
    """NumPy's calls for the node if they give what torch gave, and else torch's own."""
    args, kwargs = map_arg((node.args, node.kwargs), values.get)
    name, result = operation_name(node), values[node]
    results = [result] if isinstance(result, Tensor) else result
    sources = [values[source] for source in node.all_input_nodes]
    if name == "getitem" or not results[0].numel() or _is_view(results[0], sources[0]):
        return []
    expected = [part.clone() for part in results]
    with suppress(TypeError, ValueError, IndexError, RuntimeError), np.errstate(all="ignore"):
        moves_only = name in REARRANGEMENTS or (name == "index_put" and len(args) == 3)
        steps = list(_rearranged(node, values)) if moves_only else []
        arrays = map_aggregate((result, *args), _as_array)
        steps = steps or list(_translated(name, kwargs, *arrays))
        for step in steps:
            step()
        if steps and all(
            map(partial(torch.allclose, atol=1e-6, rtol=1e-4), results, expected, strict=True)
        ):
            return steps

    def in_torch() -> None:
        fresh = node.target(*args, **kwargs)  # type: ignore[operator]
        for buffer, part in zip(buffers, [fresh] if len(buffers) == 1 else fresh, strict=True):
            if part.shape != buffer.shape:
                raise ValueError(f"the shape of {node.name} depends on the state")
            buffer[...] = part.numpy()

    buffers = [part.numpy() for part in results]
    in_torch()
    return [in_torch]


def _is_view(result: Tensor, source: Tensor) -> bool:
    return result.untyped_storage().data_ptr() == source.untyped_storage().data_ptr()


def _as_array(value: Any) -> Any:
    return value.numpy() if isinstance(value, Tensor) else value


def _translated(name: str, keywords: Any, out: Any, first: Any, *rest: Any) -> Iterator[Step]:
    """NumPy calls that fill `out`; none if the operation is not known here."""
    if name in ("_to_copy", "clone"):
        yield partial(out.__setitem__, ..., first)
    elif name == "add" and keywords:
        yield _ufunc(np.multiply, out, *rest, keywords["alpha"])
        yield _ufunc(np.add, out, out, first)
    elif name == "searchsorted" and keywords == {"right": True}:
        yield lambda: out.__setitem__(..., first.searchsorted(*rest, "right"))
    elif keywords:
        return
    elif name in UFUNCS and len(rest) + 1 == UFUNCS[name].nin:
        yield _ufunc(UFUNCS[name], out, first, *rest)
    elif name in REDUCTIONS:
        yield _reduction(REDUCTIONS[name], out, first, *rest[:1])
    elif name in ("min", "max") and rest:
        yield _reduction(REDUCTIONS[f"a{name}"], out[0], first, rest[0])
        yield partial(getattr(first, f"arg{name}"), rest[0], _reduced(out[1], first, rest[0]))
    elif name == "linalg_vector_norm" and rest[:1] in ((), (2,)):
        squares = np.empty_like(first)
        yield _ufunc(np.multiply, squares, first, first)
        yield _reduction(np.add, out, squares, *rest[1:2])
        yield _ufunc(np.sqrt, out, out)
    elif name in ("mm", "mv", "bmm"):
        yield partial(np.matmul if name == "bmm" else np.ndarray.dot, first, rest[0], out)
    elif name == "addmm":
        yield partial(np.ndarray.dot, *rest, out)
        yield _ufunc(np.add, out, out, first)
    elif (
        name == "scatter" and rest[0] == 1 and out.ndim == 2 and np.shape(rest[2]) == rest[1].shape
    ):
        yield partial(out.__setitem__, ..., first)
        yield partial(out.__setitem__, (np.arange(len(rest[1]))[:, None], rest[1]), rest[2])
    elif name == "addcmul":
        yield _ufunc(np.multiply, out, *rest)
        yield _ufunc(np.add, out, out, first)
    elif name == "rsub":
        yield _ufunc(np.subtract, out, *rest, first)
    elif name == "clamp":
        for ufunc, bound in zip((np.maximum, np.minimum), rest, strict=False):
            if bound is not None:
                yield _ufunc(ufunc, out, first, bound)
                first = out
    elif name in ("where", "masked_fill"):
        mask, chosen, other = (first, *rest) if name == "where" else (*rest, first)
        yield partial(out.__setitem__, ..., other)
        yield partial(np.copyto, out, chosen, "unsafe", mask)
    elif name == "index" and all(index is None or index.dtype != bool for index in rest[0]):
        indices = tuple(slice(None) if index is None else index for index in rest[0])
        yield lambda: out.__setitem__(..., first[indices])
    elif name == "take" and first.flags.c_contiguous:
        yield partial(first.take, rest[0], None, out, "wrap")


def _ufunc(ufunc: np.ufunc, out: np.ndarray, *operands: Any) -> Step:
    """NumPy is quickest on arrays of one dtype and one shape, without axes of length 1."""
    dtype = np.result_type(*operands)
    typed = [o if isinstance(o, np.ndarray) else np.asarray(o, dtype) for o in operands]
    flat = [np.atleast_1d(np.broadcast_to(operand, out.shape).squeeze()) for operand in typed]
    out = np.atleast_1d(out.squeeze())
    if ufunc in (np.maximum, np.minimum):  # only these insist on the slower keyword
        return partial(ufunc, *flat, out=out)
    return partial(ufunc, *flat, out)


def _reduction(ufunc: np.ufunc, out: np.ndarray, source: np.ndarray, axes: Any = None) -> Step:
    if source.size == out.size:
        return partial(out.squeeze().__setitem__, ..., source.squeeze())
    axes = tuple(np.atleast_1d(axes).tolist()) if axes not in (None, []) else None
    return partial(ufunc.reduce, source, axes, None, _reduced(out, source, axes))


def _reduced(out: np.ndarray, source: np.ndarray, axes: Any) -> np.ndarray:
    """`out` without the axes that torch's `keepdim` left in it."""
    return out.squeeze(axes) if out.ndim == source.ndim else out


def _rearranged(node: Node, values: dict[Node, Any]) -> Iterator[Step]:
    """A gather from each source that varies. The operation, run on addresses, gives its indices."""
    out = values[node]
    varying = [source for source in node.all_input_nodes if source.op != "get_attr"]
    is_alike = all(values[source].dtype == out.dtype for source in varying)
    if not (is_alike and out.is_contiguous() and out.is_floating_point()):
        return
    doubles = {s: values[s] for s in node.all_input_nodes}
    doubles |= {s: value.double() for s, value in doubles.items() if value.is_floating_point()}
    zeros = {source: torch.zeros(values[source].shape).double() for source in varying}

    def run(given: dict[Node, Tensor]) -> np.ndarray:
        args, kwargs = map_arg((node.args, node.kwargs), (doubles | given).get)
        return node.target(*args, **kwargs).flatten().numpy()  # type: ignore[operator]

    flat = out.view(-1).numpy()
    for source in varying:
        view = values[source]
        memory = view.new_empty(0).set_(view.untyped_storage()).numpy()
        addresses = torch.arange(1, len(memory) + 1).double()
        addresses = addresses.as_strided(view.shape, view.stride(), view.storage_offset())
        found = np.nan_to_num(run(zeros | {source: addresses}) - run(zeros)).astype(int)
        places = found.nonzero()[0]
        if len(places) and places[-1] - places[0] < len(places):
            block = flat[places[0] : places[-1] + 1]
            yield partial(memory.take, found[places] - 1, None, block, "wrap")
        elif len(places):
            gathered = np.empty(len(places), flat.dtype)
            yield partial(memory.take, found[places] - 1, None, gathered, "wrap")
            yield partial(flat.__setitem__, places, gathered)
