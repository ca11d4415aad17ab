"""Calling a public function with a command's options, which have the same names."""

from typing import Any

import histoquorum
from histoquorum.choices import Unclosed
from histoquorum.cli.console import progress_bars
from histoquorum.errors import InputError


def run(function: str, options: dict[str, Any]) -> None:
    arguments = {name: value for name, value in options.items() if value is not None}
    repair = arguments.pop("repair", False)
    if repair and arguments.setdefault("unclosed", Unclosed.REPAIR) is not Unclosed.REPAIR:
        raise InputError(f"--repair contradicts --unclosed {options['unclosed']}. Give one.")
    with progress_bars() as progress:
        result = getattr(histoquorum, function)(**arguments, progress=progress)
    if result is not None:
        print(result)
