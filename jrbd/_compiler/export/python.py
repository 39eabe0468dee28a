"""NumPy and PyTorch source. Each scalar of the graph is an array over the batch."""

import abc
import builtins
import keyword
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any, ClassVar

from jrbd._compiler.export import language
from jrbd._compiler.export.language import ATOM, LOOSE, UNARY, Array, Language, Term, call, indented, listed
from jrbd._compiler.graph import BOOL, F32, F64, FLOATS, I32, I64

_OWN_NAMES = re.compile(r"([tsinb]|out|left|right|product|step|[xy]s\d+_)\d+")
_BODY_WORDS = "batch batches range np torch"


class _Python(Language):
    end = ""
    module: ClassVar[str]
    opening: ClassVar[list[str]]
    """The imports and the decorators."""
    remark: ClassVar[str]
    types: ClassVar[dict[str, str]]
    spellings: ClassVar[dict[str, str]]
    """The functions whose names differ from the graph's."""
    helpers: ClassVar[dict[str, str]]
    """Local functions, of which the source defines those that it calls."""

    def _words(self) -> set[str]:
        """The builtins, modules, helpers and shared variables that the source may name."""
        code = " ".join([*self.helpers.values(), *self._setup([]), "len max"])
        words = {word for word in re.findall(r"(?<![.\w])\w+(?=\()", code) if hasattr(builtins, word)}
        return words | {*self.helpers, *_BODY_WORDS.split(), "dtype", "device", "tensors", "float"}

    def can_define(self, name: str) -> bool:
        is_global = hasattr(builtins, name) or name == self.module
        return not (keyword.iskeyword(name) or name.startswith("__") or (is_global and name in self._words()))

    def argument_names(self, names: Sequence[str]) -> list[str]:
        taken, variables = self._words(), []
        for name in names:
            name = name.replace(".", "_")
            while name in taken or keyword.iskeyword(name) or _OWN_NAMES.fullmatch(name):
                name += "_"
            taken.add(name)
            variables.append(name)
        return variables

    def literal(self, t: str, value: Any) -> Term:
        text = repr(value)
        return language.number(text if math.isfinite(value) else re.sub("inf|nan", rf"{self.module}.\g<0>", text))

    def negative(self, t: str, a: Term) -> Term:
        return Term(f"~{a.at_least(ATOM)}", UNARY) if t == BOOL else language.minus(a)

    def operation(self, kind: str, t: str, param: Any, args: Sequence[Term]) -> Term:
        if kind == "div" and t not in FLOATS:
            return call("quotient", *(self.typed(t, a) for a in args))
        if kind in ("add", "sub", "mul", "div", "lt", "le", "eq"):
            return language.arithmetic(kind, *args)
        if kind == "and":
            return Term(" & ".join(a.at_least(UNARY) for a in args), LOOSE)
        if kind == "select":
            condition, a, b = args
            return call(f"{self.module}.where", condition, self.typed(t, a) if b.is_literal else a, b)
        if kind == "convert":
            saturates = param in FLOATS and t not in FLOATS
            return call("truncated", args[0], Term(self.types[t])) if saturates else self._cast(t, args[0])
        name = param if kind == "math" else kind
        return call(self.spellings.get(name, f"{self.module}.{name}"), *(self.typed(t, a) for a in args))

    @abc.abstractmethod
    def _cast(self, t: str, a: Term) -> Term: ...

    def _setup(self, names: Sequence[str]) -> list[str]:
        return []

    def table(self, name: str, t: str, items: Sequence[Term]) -> list[str]:
        return listed(f"{name} = [", [item.text for item in items], "]")

    def zeros(self, name: str, t: str, size: int) -> list[str]:
        return [f"{name} = [0] * {size}"]

    def product(self, name: str, t: str, left: str, right: str, shape: tuple[int, int, int]) -> list[str]:
        (m, k, n), dtype = shape, self.types[t]
        matrix = f"pack({left}, {(m, k)}, {dtype}) @ pack({right}, {(k, n)}, {dtype})"
        return [f"{name} = {matrix}", f'{name} = unpack("{name}", {name}, {(m, n)}, {dtype})']

    def count(self, index: str, length: int, body: Sequence[str]) -> list[str]:
        return [f"for {index} in range({length}):", *indented(body or ["pass"])]

    def repeat(self, flag: str, body: Sequence[str]) -> list[str]:
        return [f"while {flag}.any():", *indented(body or ["pass"])]

    def function(
        self, name: str, ins: Sequence[Array], outs: Sequence[Array], variables: dict[str, str], body: Sequence[str]
    ) -> list[str]:
        names = self.argument_names([x.name for x in ins])
        header = [
            '"""Written by jrbd. Leading axes, beyond the shapes below, are a batch and broadcast.',
            *("", self.remark, ""),
            *language.described("Arguments", ins, names),
            "",
            *language.described("Results", outs, [x.name for x in outs]),
            '"""',
        ]
        results = [f"pack(out{k}, {x.shape}, {self.types[x.type]})" for k, x in enumerate(outs)]
        code = [
            *self._setup(names),
            "batches = []",
            *(f'{n} = unpack("{n}", {n}, {x.shape}, {self.types[x.type]})' for n, x in zip(names, ins)),
            f"batch = {self.module}.broadcast_shapes(*batches)",
            *(line for k, x in enumerate(outs) for line in self.zeros(f"out{k}", x.type, math.prod(x.shape))),
            *("", *body, ""),
            *([f"return {results[0]}"] if len(results) == 1 else listed("return (", results, ")")),
        ]
        called = set(re.findall(r"(?<![.\w])(\w+)\(", "\n".join(code)))
        helpers = [textwrap.dedent(text).strip().splitlines() for key, text in self.helpers.items() if key in called]
        return [
            *self.opening,
            *listed(f"def {name}(", names, "):"),
            *indented([*header, "", *(line for helper in helpers for line in (*helper, "")), *code]),
        ]


class NumPy(_Python):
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

    def operation(self, kind: str, t: str, param: Any, args: Sequence[Term]) -> Term:
        if kind == "math" and param in ("erf", "erfc"):
            return Term(f"{call('error_functions', self.typed(t, args[0])).text}[{int(param == 'erfc')}]")
        return super().operation(kind, t, param, args)

    def typed(self, t: str, a: Term) -> Term:
        return call(self.types[t], a) if a.is_literal else a

    def _cast(self, t: str, a: Term) -> Term:
        return call(f"{a.at_least(ATOM)}.astype", Term(self.types[t]))


class Torch(_Python):
    module = "torch"
    opening: ClassVar = ["import torch", "", ""]
    remark = "Floats take the promoted dtype of the tensors among the arguments, and results lie on their device."
    types: ClassVar = {F64: "dtype", F32: "torch.float32", I32: "torch.int32", I64: "torch.int64", BOOL: "torch.bool"}
    spellings: ClassVar = {"rint": "torch.round", "cbrt": "cbrt"}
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
                return x.to(device, dtype).reshape(*x.shape[:rank], torch.Size(shape).numel()).unbind(-1)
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

    def typed(self, t: str, a: Term) -> Term:
        return call("constant", a, Term(self.types[t])) if a.is_literal else a

    def _cast(self, t: str, a: Term) -> Term:
        return call(f"{a.at_least(ATOM)}.to", Term(self.types[t]))

    def _setup(self, names: Sequence[str]) -> list[str]:
        return [
            *listed("tensors = [", names, "]"),
            "tensors = [x for x in tensors if torch.is_tensor(x)]",
            'device = max((x.device for x in tensors), key=lambda d: d.type != "cpu", default=None)',
            "dtype = [x.dtype for x in tensors if x.is_floating_point()] or [torch.get_default_dtype()]",
            "dtype = max(dtype, key=lambda t: t.itemsize)",
        ]
