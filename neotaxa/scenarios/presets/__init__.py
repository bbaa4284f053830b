"""The scenario files shipped with the package."""

from pathlib import Path


def presets() -> dict[str, Path]:
    """Each preset's file, by name."""
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
