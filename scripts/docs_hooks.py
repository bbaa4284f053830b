"""For MkDocs: the README is the front page, and the examples that pages link to are served too."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: Any) -> Files:
    readme = (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "index.md", content=readme))
    for path in (*ROOT.glob("examples/*.*"), *ROOT.glob("examples/*/*.toml")):
        name = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """On the site, `examples/` lies one folder nearer than in the checkout."""
    return re.sub(r"\]\(\.\./((?:\.\./)*examples/)", r"](\1", markdown)
