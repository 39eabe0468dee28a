"""PTX's arithmetic on arrays, with an element for each thread. Approximate instructions are taken as exact."""

import numpy as np

TYPES = {"pred": np.dtype(bool), "f32": np.dtype("f4"), "f64": np.dtype("f8")} | {
    f"{letter}{8 * size}": np.dtype(f"{kind}{size}") for letter, kind in zip("bus", "uui") for size in (1, 2, 4, 8)
}
_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_COMPARISONS = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
}


def _divide(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


_PLAIN = {
    **{"add": np.add, "sub": np.subtract, "div": _divide, "rem": np.fmod, "min": np.fmin, "max": np.fmax},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"neg": np.negative, "abs": np.abs, "sqrt": np.sqrt, "rcp": np.reciprocal, "rsqrt": lambda x: x**-0.5},
    **{"ex2": np.exp2, "lg2": np.log2, "tanh": np.tanh, "copysign": lambda sign, x: np.copysign(x, sign)},
}


def _halves(x):
    """Two parts that are short enough for their products to be exact."""
    high = (x.view(np.uint64) & ~np.uint64(2**27 - 1)).view(np.float64)
    return high.astype(np.longdouble), x - high


def _fma(a, b, c, rounds_down):
    if a.dtype == np.float32:
        exact = a.astype(np.float64) * b + c
    else:
        (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
        exact = (a_high * b_high + c) + (a_high * b_low + b_high * a_low) + a_low * b_low
        exact = np.where(np.isnan(exact), a * b + c, exact)
    nearest = exact.astype(a.dtype)
    return np.where(nearest > exact, np.nextafter(nearest, -np.inf), nearest) if rounds_down else nearest


def _product(a, b, options):
    if "wide" in options:
        return a.astype(f"{a.dtype.kind}{2 * a.itemsize}") * b
    if "hi" in options:
        return (a.astype(object) * b.astype(object) >> 8 * a.itemsize).astype(a.dtype)
    return a * b


def _compare(a, b, how):
    is_nan = (a != a) | (b != b)
    if how in ("nan", "num"):
        return is_nan == (how == "nan")
    return np.where(is_nan, how.endswith("u"), _COMPARISONS[how[:2]](a, b))


def _convert(x, options):
    target = TYPES[options[-2]]
    if rounding := _ROUNDINGS.get(options[0]):
        x = rounding(x)
    if x.dtype.kind == "f" and target.kind != "f":
        limits = np.iinfo(target)
        return np.array([int(min(max(y, limits.min), limits.max)) for y in np.nan_to_num(x).tolist()], target)
    return (np.nan_to_num(x).clip(0, 1) if "sat" in options else x).astype(target)


def _funnel_shift(low, high, count, options):
    both, count = low.astype(np.uint64) | high.astype(np.uint64) << 32, count & 31
    return (both << count >> 32 if "l" in options else both >> count).astype(np.uint32)


def with_carry(name, options, read, carry):
    """The result of `add`, `sub` or `mad` on 32 bits, and the new carry. `addc` and the like take in the last one."""
    a, b = (_product(read(1), read(2), options), read(3)) if name.startswith("mad") else (read(1), read(2))
    b = b.astype(np.int64) + (carry if name.endswith("c") else 0)
    exact = a - b if name.startswith("sub") else a + b
    return exact.astype(np.uint32), exact >> 32 != 0


def compute(name, options, operands, read):
    """An instruction's result. `read(k)` is operand `k` in the instruction's type, and `read(k, t)` in another."""
    match name:
        case _ if name in _PLAIN:
            return _PLAIN[name](*map(read, range(1, len(operands))))
        case "fma":
            return _fma(read(1), read(2), read(3), "rm" in options)
        case "mul":
            return _product(read(1), read(2), options)
        case "mad":
            product = _product(read(1), read(2), options)
            return product + read(3, f"b{8 * product.itemsize}").view(product.dtype)
        case "selp":
            return np.where(read(3, "pred"), read(1), read(2))
        case "setp" if len(options) == 2:
            return _compare(read(1), read(2), options[0])
        case "setp":
            return _PLAIN[options[1]](_compare(read(1), read(2), options[0]), read(3, "pred"))
        case "cvt":
            return _convert(read(1), options)
        case "shl" | "shr":
            shift, x = np.left_shift if name == "shl" else np.right_shift, read(1)
            return shift(x, read(2, "u32").astype(x.dtype))
        case "shf":
            return _funnel_shift(read(1), read(2), read(3), options)
        case "bfe" if options[0].startswith("u"):
            return read(1) >> read(2, "u32") & (1 << read(3, "u32")) - 1
        case "clz":
            return np.array([int(options[0][1:]) - x.bit_length() for x in read(1).tolist()], np.uint32)
    raise NotImplementedError(".".join([name, *options]))
