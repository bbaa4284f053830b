"""For MkDocs: the README is the front page, and the changelog and the examples are served too."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: Any) -> Files:
    for name, page in {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md"}.items():
        text = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    for path in (*ROOT.glob("examples/*.*"), *ROOT.glob("examples/*/*.toml")):
        name = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """On the site, those lie one folder nearer than in the checkout."""
    return re.sub(r"\]\(\.\./((?:\.\./)*(?:examples/|CHANGELOG))", r"](\1", markdown)
