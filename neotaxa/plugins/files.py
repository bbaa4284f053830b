"""A plug-in's own files: importing one beside its neighbours, and finding all that it imports."""

import ast
import hashlib
import importlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

_PACKAGE = str(Path(__file__).parent.parent)
_neighbours: set[str] = set()
"""The modules that the last file imported from its folder."""


def import_file(path: Path) -> ModuleType:
    """As Python runs a script, with its folder first on the path. Afterwards that comes last."""
    # They may have been edited, and another plug-in may have its own of the same name.
    for name in _neighbours:
        sys.modules.pop(name, None)
    _neighbours.clear()
    importlib.invalidate_caches()
    folder, before = (path := path.resolve()).parent, {*sys.modules}
    # A name of its own keeps a user's random.py from replacing the standard module.
    name = "_neotaxa_file_" + hashlib.sha256(bytes(path)).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(folder))
    try:
        # Cached bytecode would miss an edit within the same second.
        with patch.object(sys, "dont_write_bytecode", True):
            spec.loader.exec_module(module)
    finally:
        sys.path.remove(str(folder))
        sys.path += [] if str(folder) in sys.path else [str(folder)]
        fresh = sys.modules.keys() - before
        _neighbours.update(each for each in fresh if _files_of(each.partition(".")[0], [folder]))
    return module


def with_imports(files: Iterable[Path]) -> list[Path]:
    """These, and then all files of the user's own that they import, within functions too."""
    found = [*dict.fromkeys(each.resolve() for each in files)]
    roots = [*(each.parent for each in found), *filter(is_own, map(Path, sys.path))]
    for file in found:
        for name, level in _imported(file):
            folders = [file.parents[level - 1]] if level else roots
            found += [each for each in _files_of(name, folders) if each not in found]
    return found


def is_own(path: Path) -> bool:
    """Whether it is neither Python's, an installed library's nor neotaxa's."""
    homes = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return not any(path.resolve().is_relative_to(Path(e).resolve()) for e in [*homes, _PACKAGE])


def _imported(file: Path) -> Iterator[tuple[str, int]]:
    """Whatever may be a module, with the number of its leading dots."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((each.name, 0) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module or ''}.{each.name}".lstrip(".") for each in node.names)
            yield from ((name, node.level) for name in names)


def _files_of(name: str, folders: Iterable[Path]) -> list[Path]:
    """The files that importing this name would run, from the first folder that has any."""
    parts = name.split(".")
    for folder in folders:
        stems = (folder.joinpath(*parts[:n]) for n in range(1, len(parts) + 1))
        files = (file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")))
        if found := [file.resolve() for file in files if file.is_file() and is_own(file)]:
            return found
    return []
