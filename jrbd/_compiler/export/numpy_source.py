"""NumPy source."""

from collections.abc import Sequence
from typing import Any, ClassVar

from jrbd._compiler.export.language import ATOM, Expression, call, listed
from jrbd._compiler.export.python import Python
from jrbd._compiler.graph.nodes import BOOL, F32, F64, I32, I64


class NumPy(Python):
    module = "np"
    opening: ClassVar = [
        "import numpy as np",
        "",
        "",
        '@np.errstate(all="ignore")  # Both sides of a branch are computed.',
    ]
    remark = "Floats are float64."
    types: ClassVar = {F64: "np.float64", F32: "np.float32", I32: "np.int32", I64: "np.int64", BOOL: "np.bool_"}
    spellings: ClassVar = {
        **{name: f"np.arc{name[1:]}" for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2")},
        "pow": "np.power",
    }
    helpers: ClassVar = {
        "unpack": '''
            def unpack(name, x, shape, dtype):
                """The entries of an array in row-major order, each over the array's batch."""
                x = np.asarray(x)
                rank = x.ndim - len(shape)
                if rank < 0 or x.shape[rank:] != shape:
                    raise ValueError(f"`{name}` has shape {x.shape}, expected {shape} after any batch axes.")
                if not np.can_cast(x.dtype, dtype, "same_kind"):
                    raise ValueError(f"`{name}` has dtype {x.dtype}, expected {np.dtype(dtype)}.")
                batches.append(x.shape[:rank])
                x = x.reshape(*x.shape[:rank], int(np.prod(shape)))
                return x.transpose(rank, *range(rank)).astype(dtype, order="C")
        ''',
        "pack": '''
            def pack(entries, shape, dtype):
                """The array of these entries, over the whole batch."""
                x = np.empty((*batch, len(entries)), dtype)
                for i, entry in enumerate(entries):
                    x[..., i] = entry
                return x.reshape(batch + shape)
        ''',
        "whole_batch": """
            def whole_batch(table, shape, dtype):
                return np.broadcast_to(table, batch + table.shape[-1:]).astype(dtype, order="C").reshape(batch + shape)
        """,
        "table_of": """
            def table_of(entries, dtype):
                return np.stack(np.broadcast_arrays(*(np.asarray(x, dtype) for x in entries)), -1)
        """,
        "entry_of": """
            def entry_of(table, index):
                return table[(*np.indices(table.shape[:-1], sparse=True), index)]
        """,
        "rows_joined": """
            def rows_joined(rows):
                shape = np.broadcast_shapes(*{row.shape[:-1] for row in rows})
                return np.concatenate([np.broadcast_to(row, shape + row.shape[-1:]) for row in rows], -1)
        """,
        "scatter_add": """
            def scatter_add(size, places, terms):
                places, terms = np.broadcast_arrays(places, terms)
                table = np.zeros((*terms.shape[:-1], size), terms.dtype)
                np.add.at(table, (*np.indices(terms.shape, sparse=True)[:-1], places), terms)
                return table
        """,
        "matrix_product": '''
            def matrix_product(left, right, shape, zeros):
                """The entries of a product. `zeros` lists the factors' entries whose terms are zero even with NaN."""
                m, k, n = shape
                a, b = left.reshape(*left.shape[:-1], m, k), right.reshape(*right.shape[:-1], k, n)
                result = a @ b
                if zeros and np.isnan(result).any():
                    counts = np.isin(np.arange(m * k + k * n), zeros, invert=True)
                    counts = counts[: m * k].reshape(m, k, 1) & counts[m * k :].reshape(k, n)
                    result = np.where(counts, a[..., None] * b[..., None, :, :], 0).sum(-2)
                return np.moveaxis(result.reshape(*result.shape[:-2], m * n), -1, 0)
        ''',
        "quotient": '''
            def quotient(a, b):
                """Rounds towards zero."""
                return (a - np.fmod(a, b)) // b
        ''',
        "truncated": '''
            def truncated(x, dtype):
                """Rounds towards zero and saturates. NaN gives 0."""
                limits = np.iinfo(dtype)
                inside = np.where(abs(x) < -float(limits.min), x, 0).astype(dtype)
                return np.where(x >= -float(limits.min), limits.max, np.where(x <= limits.min, limits.min, inside))
        ''',
        "error_functions": '''
            def error_functions(x):
                """erf and erfc, which NumPy lacks: by a series near zero, and by a continued fraction beyond."""
                size = np.abs(x, dtype=np.float64)
                series, fraction = 1.0, size
                for n in range(30, 0, -1):
                    series = 1 + series * size * size / (n + 0.5)
                for n in range(100, 0, -1):
                    fraction = size + n / 2 / fraction
                bell = np.exp(-size * size) / np.sqrt(np.pi)
                near, far = 2 * size * series * bell, bell / fraction
                erf, erfc = np.where(size < 1.5, (near, 1 - near), (1 - far, far))
                return np.copysign(erf, x).astype(x.dtype), np.where(x < 0, 2 - erfc, erfc).astype(x.dtype)
        ''',
    }

    def operation(self, kind: str, t: str, param: Any, args: Sequence[Expression]) -> Expression:
        if kind == "math" and param in ("erf", "erfc"):
            return Expression(f"{call('error_functions', self.typed(t, args[0])).text}[{int(param == 'erfc')}]")
        return super().operation(kind, t, param, args)

    def typed(self, t: str, a: Expression) -> Expression:
        return call(self.types[t], a) if a.is_literal else a

    def _cast(self, t: str, a: Expression) -> Expression:
        return call(f"{a.at_least(ATOM)}.astype", Expression(self.types[t]))

    def constants(self, name: str, t: str, items: Sequence[Expression]) -> list[str]:
        return listed(f"{name} = np.array([", [item.text for item in items], f"], {self.types[t]})")

    def _counter(self, start: int, stop: int, step: int) -> str:
        return f"np.arange({start}, {stop}, {step}, np.int32)"
