"""Checks a use of CuPy against the real library, which imports without a driver."""

import inspect
import operator
import re
from functools import cache

try:
    import cupy as library
except ImportError:
    library = None


def signature_of(function):
    """Cython and ufuncs give theirs only as the docstring's first line, with C types in it."""
    try:
        return inspect.signature(function)
    except ValueError:
        listed = re.match(r"[\w.]+\((.*)\)", function.__doc__)[1].replace("\\", "")
    parameters = []
    for parameter in re.sub(r"\(.*?\)", "0", listed).split(", "):
        if not parameter:
            continue
        declaration, has_default, _ = parameter.partition("=")
        name = declaration.partition(":")[0].split()[-1]
        parameters.append(f"{name}=0" if has_default else name)
    return inspect.signature(eval(f"lambda {', '.join(parameters)}: 0"))


@cache
def check_use(name, n_arguments=None, keywords=()):
    """Raise if CuPy lacks `name`, or if it cannot be called so."""
    if library is None:
        return
    found = operator.attrgetter(name)(library)
    if n_arguments is not None and "__" not in name:
        try:
            signature_of(found).bind(*range(n_arguments), **dict.fromkeys(keywords))
        except TypeError as error:
            raise TypeError(f"cupy.{name}: {error}") from None
