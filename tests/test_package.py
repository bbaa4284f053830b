import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import neotaxa

BARE = """
import sys
absent = "sklearn typer rich psutil pandas PIL faiss matplotlib jinja2 ray"
sys.modules.update(dict.fromkeys(absent.split()))
import numpy as np
from neotaxa import Engine
from neotaxa.stream.strategy import STRATEGIES

for name in STRATEGIES.installed().keys() - {"soc"}:
    engine = Engine(name)
    engine.learn(np.eye(4)[:2], ["a", "b"])
    engine.discover(np.eye(4), n_new=1)
    engine.save(sys.argv[1])
    print(name, Engine.load(sys.argv[1]).stage)
"""


def test_every_exported_name_loads():
    assert len(neotaxa.__all__) > 30
    assert all(getattr(neotaxa, name).__name__ == name for name in neotaxa.__all__)


def test_no_modules_import_each_other_in_a_circle():
    """Imports within functions count, and so do those for type checkers."""
    graph = grimp.build_graph("neotaxa", cache_dir=None)
    imports = {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
    assert len([*TopologicalSorter(imports).static_order()]) > 100


def test_no_package_reads_anothers_private_members():
    root, defined, used = Path(neotaxa.__file__).parent, set(), set()
    for path in root.rglob("*.py"):
        package = path.relative_to(root).parts[0]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            match node:
                case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                    defined.add((package, name))
                case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                    defined.add((package, name))
                case ast.Attribute(attr=name) | ast.alias(name=name) if name.startswith("_"):
                    used.add((package, name))
    ours = {name for _, name in defined if not name.startswith("__")}
    assert len(used & defined) > 100
    assert {(package, name) for package, name in used - defined if name in ours} == set()


def test_the_engine_runs_without_the_libraries_of_the_command_line(tmp_path):
    done = subprocess.run([sys.executable, "-c", BARE, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "happy 2" in done.stdout
