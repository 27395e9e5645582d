"""A function of states as a graph of plain tensor operations, autograd's among them.

Recording raises where the function branches on its arguments' values, or takes them out of torch.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode


def _silu(h: Tensor) -> Tensor:
    return h / (1 + (-h).exp())


def _silu_backward(adjoint: Tensor, h: Tensor) -> Tensor:
    return adjoint * (1 + h - _silu(h)) / (1 + (-h).exp())


# In plain operations, which NumPy and ONNX have, and which the two then share.
SILU: dict[Any, Any] = {
    torch.ops.aten.silu.default: _silu,
    torch.ops.aten.silu_backward.default: _silu_backward,
}


def record(function: Callable[..., Any], *examples: Tensor) -> GraphModule:
    """The graph for arguments of the examples' shapes.

    None of its operations changes a tensor in place, repeats another, or gives a constant.
    """
    pure = torch.func.functionalize(_traced(function, examples))
    module = make_fx(pure, decomposition_table=SILU)(*examples)
    values, graph = node_values(module, *examples), module.graph
    constants: set[Node] = set()
    known: dict[str, Node] = {}
    for node in [node for node in graph.nodes if node.op not in ("placeholder", "output")]:
        name, value = operation_name(node), values[node]
        key = repr((node.target, node.args, node.kwargs))
        reads_only_a_shape = name.startswith("new_") or name.endswith("_like")
        is_constant = reads_only_a_shape or constants.issuperset(node.all_input_nodes)
        if known.setdefault(key, node) is node and is_constant:
            if isinstance(value, Tensor):
                module.register_buffer(f"constant_{node.name}", value.detach().contiguous())
                with graph.inserting_before(node):
                    known[key] = graph.get_attr(f"constant_{node.name}")
            constants.add(known[key])
        node.replace_all_uses_with(known[key])
    return _pruned(module)


def record_for_any_batch(function: Callable[..., Any], *examples: Tensor) -> GraphModule:
    """The graph for any number n of rows, from examples of at least three.

    A game's `len(x)` is a plain int, which no tracer can follow. So two rows are traced and then
    three, and each size in which the two graphs differ is rewritten as linear in n.
    """
    module, other = (_traced(function, [e[:rows] for e in examples]) for rows in (2, 3))
    graph, nodes = module.graph, list(module.graph.nodes)
    if [node.name for node in nodes] != [node.name for node in other.graph.nodes]:
        raise RuntimeError("its operations depend on the number of rows")
    with graph.inserting_before(nodes[len(examples)]):
        n = graph.call_function(torch.ops.aten.sym_size.int, (nodes[0], 0))

    def in_terms_of_n(at_2: Any) -> Any:
        at_3 = next(counterparts)
        if type(at_2) is not int or at_2 == at_3:
            return at_2
        multiple = graph.call_function(operator.mul, (n, at_3 - at_2))
        return graph.call_function(operator.add, (multiple, 3 * at_2 - 2 * at_3))

    for node, twin in zip(nodes, other.graph.nodes, strict=True):
        leaves: list[Any] = []
        map_aggregate((twin.args, twin.kwargs), leaves.append)
        counterparts = iter(leaves)
        with graph.inserting_before(node):
            node.args, node.kwargs = map_aggregate((node.args, node.kwargs), in_terms_of_n)
        if operation_name(node) == "split" and len(node.meta["val"]) == 1:
            for chunk in node.users:  # a split into one chunk would limit the number of rows
                chunk.replace_all_uses_with(node.all_input_nodes[0])
    return _pruned(module)


def node_values(module: GraphModule, *arguments: Tensor) -> dict[Node, Any]:
    interpreter = Interpreter(module, garbage_collect_values=False)
    interpreter.run(*arguments)
    return interpreter.env


def operation_name(node: Node) -> str:
    """Without its overload: `add` for aten.add.Tensor."""
    return getattr(node.target, "__name__", "").partition(".")[0]


def _traced(function: Callable[..., Any], examples: Any) -> GraphModule:
    examples = [example.clone() for example in examples]
    function(*examples)  # what is computed once and kept must not become part of the graph

    def watched(*arguments: Tensor) -> Any:
        with _StayingInTorch():
            return function(*arguments)

    module = make_fx(watched)(*examples)
    for node in module.graph.nodes:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise RuntimeError("it draws random numbers")
    return _pruned(module)


class _StayingInTorch(TorchFunctionMode):
    """Numbers that leave torch would be recorded as constants, whatever they depend on."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in ("numpy", "tolist", "__array__"):
            raise RuntimeError("the numbers of a tensor leave torch")
        return function(*args, **(kwargs or {}))


def _pruned(module: GraphModule) -> GraphModule:
    module.graph.eliminate_dead_code()
    module.recompile()
    return module
