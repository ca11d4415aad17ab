"""Making a command of a public function, from the request that declares its arguments."""

import gc
import inspect
from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from inspect import Parameter
from typing import Annotated, Any, ParamSpec, TypeVar

from typer import Argument, Option, Typer

from histoquorum.arguments import unpack
from histoquorum.cli.console import progress_bars

P = ParamSpec("P")
R = TypeVar("R")

# A large study keeps millions of objects, which Python by default searches again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def add_command(
    app: Typer,
    name: str,
    request: Callable[P, object],
    load: Callable[[], Callable[P, R]],
    describe: Callable[[R], str] = str,
) -> None:
    """`load` gives the function. It is called only when the command runs, so help stays fast."""
    declared = _declared(request)
    # A field that is itself a dataclass, such as a recipe, gives an option for each of its own.
    nested: dict[str, Any] = {
        each.name: kind for each in declared if is_dataclass(kind := unpack(each.annotation)[0][0])
    }

    def run(**given: Any) -> None:
        for key, kind in nested.items():
            given[key] = kind(**{each.name: given.pop(each.name) for each in _declared(kind)})
        function: Callable[..., R] = load()
        gc.freeze()  # what was imported is never garbage
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        with progress_bars() as progress:
            result = function(**given, progress=progress)
        if result is not None:
            print(describe(result))

    parts = (_declared(nested[each.name]) if each.name in nested else [each] for each in declared)
    parameters = [found for part in parts for each in part if (found := _for_typer(each))]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    app.command(name, help=request.__doc__)(run)


def _declared(request: Any) -> list[Parameter]:
    """The inputs in their order, then the request's own options before those that it inherits."""
    found = inspect.signature(request).parameters
    inputs = [name for name, each in found.items() if each.kind is not each.KEYWORD_ONLY]
    names = [name for base in request.__mro__ for name in inspect.get_annotations(base)]
    return [found[name] for name in dict.fromkeys(inputs + names) if name in found]


def _for_typer(field: Parameter) -> Parameter | None:
    (kind, *_), about = unpack(field.annotation)
    if not about:
        return None
    flag, default = field.name.replace("_", "-"), field.default
    if default is field.empty and flag != "out":
        declaration = Argument(metavar=about.metavar, help=about.help)
    else:
        negated = f"/--no-{flag}" * (kind is bool and default is not False)
        declaration = Option(
            f"--{flag}{negated}",
            metavar=about.metavar or None,
            help=about.help,
            min=about.least,
            max=about.most,
        )
    repeated: dict[Any, Any] = {Iterable[int]: list[int], Iterable[str]: list[str]}
    typed = Annotated[repeated.get(kind, kind), declaration]  # type: ignore[valid-type]
    return Parameter(field.name, field.KEYWORD_ONLY, default=default, annotation=typed)
