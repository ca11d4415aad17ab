"""The rules of docs/architecture.md."""

import ast
import re
from collections import Counter
from pathlib import Path

import histoquorum as hq

ROOT = Path(hq.__file__).parent
# Imports may point only to a later entry; packages in one entry are independent.
LAYERS = [
    {"cli"},
    {"exporting"},
    {"fusion", "segmentation", "classification", "reviewing"},
    {"study"},
    {"runs"},
    {"report"},
    {"io"},
    {"networks", "simulation"},
    {"features"},
    {"experts", "geometry", "inference"},
    {"consensus"},
    {"metrics"},
]


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_every_package_has_a_layer():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set().union(*LAYERS)


def test_imports_point_one_way():
    for path in ROOT.rglob("*.py"):
        package = path.relative_to(ROOT).parts[0]
        if package.startswith("__"):  # the entry points
            continue
        # Modules at the top belong to no package, and may import none.
        depth = next((i for i, layer in enumerate(LAYERS) if package in layer), len(LAYERS))
        barred = {f"histoquorum.{name}" for layer in LAYERS[: depth + 1] for name in layer}
        found = {".".join(module.split(".")[:2]) for module in imported_modules(path)}
        assert not found & barred - {f"histoquorum.{package}"}, path


def test_no_folder_is_crowded():
    for folder in {path.parent for path in ROOT.rglob("*.*")}:
        files = [path for path in folder.glob("[!_]*.*") if "__pycache__" not in path.parts]
        assert len(files) <= 15, folder


def test_a_class_name_has_one_meaning():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in ROOT.rglob("*.py"))
    names = [node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    assert [name for name, count in Counter(names).items() if count > 1] == []


def test_importing_changes_no_global_state():
    """Whatever libraries do when they are imported, our own modules call nothing for its effect."""
    for path in ROOT.rglob("*.py"):
        if "cli" not in path.relative_to(ROOT).parts:  # which builds its own app
            for node in ast.parse(path.read_text(encoding="utf-8")).body:
                assert not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)), path


def test_every_place_that_the_architecture_page_names_exists():
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text(encoding="utf-8")
    places = [
        each
        for each in re.findall(r"`(\w+/[\w/.]*)`", page)
        if not each.startswith(("tests", "src"))
    ]
    assert len(places) > 20
    assert [each for each in places if not (ROOT / each).exists()] == []
