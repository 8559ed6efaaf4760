"""A collective on one number, which travels in a small array."""

import array
from numbers import Complex, Integral, Number, Real
from typing import Any

from ._native import Caller, Kind, Request


def call(caller: Caller, kind: Kind, op: str | None, value: Any, root: int) -> object:
    # NumPy's truth values are no numbers to Python.
    value = value if isinstance(value, Number) else bool(value)
    try:
        is_whole = isinstance(value, Integral) and op != "mean"
        is_complex = isinstance(value, Complex) and not isinstance(value, Real)
        parts: list[Any] = [value.real, value.imag] if is_complex else [value]
        if is_complex and op not in (None, "sum", "mean"):
            raise TypeError(f"`{op}` takes complex numbers only in an array")
        cells = array.array("q" if is_whole else "d", parts)
    except (TypeError, ValueError, OverflowError) as error:
        caller.refuse(error)
    is_truth = isinstance(value, bool) and op not in ("sum", "mean")
    convert: Any = complex if is_complex else bool if is_truth else type(cells[0])
    result = caller.call(kind, op, cells, None, root)
    if not isinstance(result, Request):
        return convert(*cells)
    result._convert_with(lambda cells: convert(*cells))
    return result
