"""Calling a public function with a command's options, which have the same names."""

import gc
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
    command = getattr(histoquorum, function)
    gc.freeze()  # what was imported is never garbage
    with progress_bars() as progress:
        result = command(**arguments, progress=progress)
    if result is not None:
        print(result)
