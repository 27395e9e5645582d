"""A recorded controller as an ONNX model."""

import logging
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import GraphModule

from hji_cli.analysis.recording import SILU
from hji_cli.errors import InputError
from hji_cli.storage.guard import WATERMARK

INPUTS, OUTPUTS = ["t", "x"], ["value", "gradient", "control", "covered"]


def spell_out(module: GraphModule) -> None:
    """Replace the operations that ONNX lacks by ones that it has."""
    aten = torch.ops.aten
    replacements = SILU | {
        aten.searchsorted.Tensor: _searchsorted,
        aten.take.default: _take,
        aten.sgn.default: aten.sign.default,
        aten.linalg_inv_ex.default: _inverse,
        aten.linalg_cholesky_ex.default: _cholesky,
    }
    for node in module.graph.nodes:
        node.target = replacements.get(node.target, node.target)
    module.recompile()


def serialised(program: ExportedProgram) -> bytes:
    disabled, sizes = logging.root.manager.disable, ({0: "n"}, {0: "n"})
    logging.disable(logging.WARNING)  # the exporter lists the optional packages that it misses
    try:
        with warnings.catch_warnings(action="ignore"):  # of torch's own deprecations
            names: Any = {"input_names": INPUTS, "output_names": OUTPUTS}
            model: Any = torch.onnx.export(program, dynamic_shapes=sizes, verbose=False, **names)
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        missing = str(cause).strip().partition("\n")[0][:300]
        raise InputError(f"export: .pt2 can state this game, but not ONNX: {missing}") from None
    finally:
        logging.disable(disabled)
    proto = model.model_proto
    proto.producer_name = WATERMARK
    return proto.SerializeToString()


def _searchsorted(knots: Tensor, y: Tensor, *, right: bool = False, **_: Any) -> Tensor:
    return (knots <= y[..., None] if right else knots < y[..., None]).long().sum(-1)


def _take(table: Tensor, index: Tensor) -> Tensor:
    return table.flatten()[index]


def _inverse(matrix: Tensor, **_: Any) -> tuple[Tensor, None]:
    """Gauss-Jordan elimination with partial pivoting."""
    size = matrix.shape[-1]
    eye = torch.eye(size, dtype=matrix.dtype)
    rows = torch.cat([matrix, eye.expand_as(matrix)], -1)
    for k in range(size):
        best = (rows[..., k].abs() * (torch.arange(size) >= k)).argmax(-1, keepdim=True)
        swap = (eye[k] - (torch.arange(size) == best).to(eye))[..., None]
        rows = rows - swap * (swap * rows).sum(-2, keepdim=True)
        pivot_row = rows[..., k : k + 1, :] / rows[..., k : k + 1, k : k + 1]
        rows = rows - (rows[..., k : k + 1] - eye[:, k : k + 1]) * pivot_row
    return rows[..., size:], None


def _cholesky(matrix: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    """The lower factor, and a status that is 0 if the matrix is positive definite."""
    columns = []
    for k in range(matrix.shape[-1]):
        columns.append(matrix[..., k] / matrix[..., k, k, None].sqrt())
        matrix = matrix - columns[-1][..., None] * columns[-1][..., None, :]
    positive = torch.stack([column[..., k] > 0 for k, column in enumerate(columns)]).all(0)
    return torch.stack(columns, -1).tril(), (~positive).int()
