"""Hands NumPy the arrays whose elements the buffer protocol cannot describe."""

from importlib import import_module
from typing import Any

from coterie._core import Array


def as_ndarray(array: Array, name: str, dtype: Any, copy: bool | None) -> Any:
    numpy = import_module("numpy")
    element = getattr(numpy, name, None) or getattr(import_module("ml_dtypes"), name)
    view = numpy.frombuffer(array, element).reshape(array.shape)
    return numpy.array(view, dtype) if copy else numpy.asarray(view, dtype)
