"""Declaring a public function's arguments once, and checking what a caller gives for them.

A request is a dataclass with a field for each argument. It is the function's signature, the
command's options, and the settings in run.json. Requests import nothing heavy, so help is fast.
"""

import inspect
import os
import re
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import wraps
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, ParamSpec, TypeVar, Union, get_args, get_origin

from histoquorum.errors import InputError

P = ParamSpec("P")
R = TypeVar("R")
Request = TypeVar("Request")

_ACCEPTED: dict[Any, Any] = {int: Integral, float: Real, Path: os.PathLike}
_WORDS: dict[Any, str] = {
    str: "text",
    Path: "a path",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    Callable: "a function",
    Iterable: "a list",
    Iterable[int]: "a list of whole numbers",
    Mapping: "a dict",
    NoneType: "None",
}
# The arguments that are no option of the command.
_PYTHON_ONLY = {
    "progress": "A function that is called as progress(stage, done, total) while the work goes on.",
    "recipe": "How the classifier is trained: a `Recipe`.",
}


@dataclass(frozen=True)
class About:
    """Makes an annotated field an option. The command reads it as the first of its types."""

    metavar: str
    help: str
    least: int | None = None
    most: int | None = None


def unpack(annotation: Any) -> tuple[tuple[Any, ...], About | None]:
    """The types that an annotation allows, and its description if it has one."""
    kind, about = (
        get_args(annotation) if get_origin(annotation) is Annotated else (annotation, None)
    )
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,), about


def check_arguments(
    function: Callable[..., Any], name: str, args: Sequence[Any], keywords: Mapping[str, Any]
) -> None:
    """Refuse wrong arguments with an InputError that names them as the caller did."""
    signature = inspect.signature(function)
    for unknown in keywords.keys() - signature.parameters.keys():
        close = get_close_matches(unknown, signature.parameters, n=1)
        hint = (
            f"Did you mean {close[0]}?" if close else f"It has: {', '.join(signature.parameters)}."
        )
        raise InputError(f"{name}() has no argument {unknown!r}. {hint}")
    try:
        given = signature.bind(*args, **keywords).arguments
    except TypeError as error:
        raise InputError(f"{name}(): {error}.") from None
    for key, value in given.items():
        if expected := _fault(value, signature.parameters[key].annotation):
            raise InputError(f"{name}(): {key} must be {expected}, not {reprlib.repr(value)}.")


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Check a public function's arguments against its annotations."""

    @wraps(function)
    def call(*args: P.args, **keywords: P.kwargs) -> R:
        check_arguments(function, function.__name__, args, keywords)
        return function(*args, **keywords)

    return call


def takes(request: Callable[P, Request]) -> Callable[[Callable[[Request], R]], Callable[P, R]]:
    """Give a function of one request that request's fields as its arguments."""

    def decorate(function: Callable[[Request], R]) -> Callable[P, R]:
        @wraps(function)
        def call(*args: P.args, **keywords: P.kwargs) -> R:
            check_arguments(request, function.__name__, args, keywords)
            return function(request(*args, **keywords))

        # For help(): each argument with its default, and a line on what it does.
        shown = inspect.signature(request).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in shown]
        vars(call)["__signature__"] = inspect.Signature(bare)
        call.__doc__ = _with_parameters(function, request)
        return call

    return decorate


def documented(request: type[Request]) -> type[Request]:
    """For a request that is itself public."""
    request.__doc__ = _with_parameters(request, request)
    return request


def _with_parameters(owner: object, request: Callable[..., Any]) -> str:
    """The owner's docstring, with the request's fields before its first section."""
    lines = ["Parameters", "----------"]
    for each in inspect.signature(request).parameters.values():
        about = unpack(each.annotation)[1]
        lines += [each.name, f"    {about.help if about else _PYTHON_ONLY[each.name]}"]
    opening, *sections = re.split(r"\n\n(?=\w+\n-+\n)", inspect.getdoc(owner) or "")
    return "\n\n".join([opening, "\n".join(lines), *sections])


def _fault(value: Any, annotation: Any) -> str | None:
    """What the value should have been, if it does not fit."""
    kinds, about = unpack(annotation)
    if not any(_fits(value, kind) for kind in kinds):
        return " or ".join(
            _WORDS.get(k) or _WORDS.get(get_origin(k)) or f"a {_name(k)}" for k in kinds
        )
    if about and about.least is not None and value is not None:
        if not value >= about.least:
            return f"at least {about.least}"
        if about.most and value > about.most:
            return f"at most {about.most}"
    return None


def _fits(value: Any, kind: Any) -> bool:
    if kind in (Any, inspect.Parameter.empty):
        return True
    if isinstance(kind, ForwardRef):  # a class that is too heavy for a request to import
        return type(value).__name__ == _name(kind)
    if kind is bool:
        return isinstance(value, Integral) or type(value).__name__ == "bool"  # as is NumPy's
    if kind in (Iterable[int], Iterable[str]) and isinstance(value, Collection):
        return all(_fits(item, get_args(kind)[0]) for item in value)
    return isinstance(value, _ACCEPTED.get(kind) or get_origin(kind) or kind)


def _name(kind: Any) -> str:
    return kind.__forward_arg__ if isinstance(kind, ForwardRef) else kind.__name__
