"""PyTorch source."""

from collections.abc import Sequence
from typing import ClassVar

from jrbd._compiler.export.language import ATOM, Expression, call, listed
from jrbd._compiler.export.python import Python
from jrbd._compiler.graph.nodes import BOOL, F32, F64, I32, I64


class Torch(Python):
    module = "torch"
    opening: ClassVar = ["import torch", "", ""]
    remark = "Floats take the promoted dtype of the tensors among the arguments, and results lie on their device."
    types: ClassVar = {F64: "dtype", F32: "torch.float32", I32: "torch.int32", I64: "torch.int64", BOOL: "torch.bool"}
    spellings: ClassVar = {"rint": "torch.round", "cbrt": "cbrt"}
    unbound = ".unbind()"
    helpers: ClassVar = {
        "unpack": '''
            def unpack(name, x, shape, dtype):
                """The entries of a tensor in row-major order, each over the tensor's batch."""
                if not torch.is_tensor(x):
                    x = torch.tensor(x, dtype=dtype if dtype.is_floating_point else None)
                rank = x.ndim - len(shape)
                if rank < 0 or x.shape[rank:] != shape:
                    raise ValueError(f"`{name}` has shape {tuple(x.shape)}, expected {shape} after any batch axes.")
                if not torch.can_cast(x.dtype, dtype):
                    raise ValueError(f"`{name}` has dtype {x.dtype}, expected {dtype}.")
                batches.append(x.shape[:rank])
                return x.to(device, dtype).reshape(*x.shape[:rank], torch.Size(shape).numel()).movedim(-1, 0)
        ''',
        "pack": '''
            def pack(entries, shape, dtype):
                """The tensor of these entries, over the whole batch."""
                entries = [torch.as_tensor(x, dtype=dtype, device=device).expand(batch) for x in entries]
                x = torch.stack(entries, -1) if entries else torch.empty(0, dtype=dtype, device=device)
                return x.reshape((*batch, *shape))
        ''',
        "constant": """
            def constant(x, dtype):
                return torch.tensor(x, dtype=dtype, device=device)
        """,
        "whole_batch": """
            def whole_batch(table, shape, dtype):
                return table.to(dtype).expand(*batch, -1).reshape((*batch, *shape)).clone()
        """,
        "table_of": """
            def table_of(entries, dtype):
                entries = [torch.as_tensor(x, dtype=dtype, device=device) for x in entries]
                return torch.stack(torch.broadcast_tensors(*entries), -1)
        """,
        "entry_of": """
            def entry_of(table, index):
                index = torch.as_tensor(index, dtype=torch.int64, device=device)
                if table.ndim == 1:
                    return table[index[None]][0]
                shape = torch.broadcast_shapes(table.shape[:-1], index.shape)
                return table.expand(*shape, -1).gather(-1, index.expand(shape)[..., None])[..., 0]
        """,
        "rows_joined": """
            def rows_joined(rows):
                shape = torch.broadcast_shapes(*[row.shape[:-1] for row in rows])
                return torch.cat([row.expand(*shape, -1) for row in rows], -1)
        """,
        "scatter_add": """
            def scatter_add(size, places, terms):
                places, terms = torch.broadcast_tensors(places, terms)
                return terms.new_zeros((*terms.shape[:-1], size)).scatter_add(-1, places.long(), terms)
        """,
        "matrix_product": '''
            def matrix_product(left, right, shape, zeros):
                """The entries of a product. `zeros` lists the factors' entries whose terms are zero even with NaN."""
                m, k, n = shape
                a, b = left.unflatten(-1, (m, k)), right.unflatten(-1, (k, n))
                result = a @ b
                if zeros and result.isnan().any():
                    counts = torch.ones(m * k + k * n, dtype=torch.bool, device=device)
                    counts[zeros] = False
                    counts = counts[: m * k].reshape(m, k, 1) & counts[m * k :].reshape(k, n)
                    result = torch.where(counts, a[..., None] * b[..., None, :, :], 0).sum(-2)
                return result.flatten(-2).unbind(-1)
        ''',
        "quotient": """
            def quotient(a, b):
                return torch.div(a, b, rounding_mode="trunc")
        """,
        "truncated": '''
            def truncated(x, dtype):
                """Rounds towards zero and saturates. NaN gives 0."""
                limits = torch.iinfo(dtype)
                inside = torch.where(x.abs() < -float(limits.min), x, 0).to(dtype)
                inside = torch.where(x <= float(limits.min), limits.min, inside)
                return torch.where(x >= -float(limits.min), limits.max, inside)
        ''',
        "cbrt": """
            def cbrt(x):
                return x.sign() * x.abs() ** (1 / 3)
        """,
    }

    def typed(self, t: str, a: Expression) -> Expression:
        return call("constant", a, Expression(self.types[t])) if a.is_literal else a

    def _cast(self, t: str, a: Expression) -> Expression:
        return call(f"{a.at_least(ATOM)}.to", Expression(self.types[t]))

    def constants(self, name: str, t: str, items: Sequence[Expression]) -> list[str]:
        closing = f"], dtype={self.types[t]}, device=device)"
        return listed(f"{name} = torch.tensor([", [item.text for item in items], closing)

    def _counter(self, start: int, stop: int, step: int) -> str:
        return f"torch.arange({start}, {stop}, {step}, dtype=torch.int32, device=device)"

    def _setup(self, names: Sequence[str]) -> list[str]:
        return [
            *listed("tensors = [", names, "]"),
            "tensors = [x for x in tensors if torch.is_tensor(x)]",
            'device = max((x.device for x in tensors), key=lambda d: d.type != "cpu", default=None)',
            "dtype = [x.dtype for x in tensors if x.is_floating_point()] or [torch.get_default_dtype()]",
            "dtype = max(dtype, key=lambda t: t.itemsize)",
        ]
