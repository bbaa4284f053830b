"""The files of a run's folder, for those who write it and those who read it."""

from pathlib import Path

RUN_FORMAT = 1
CONFIG = "config.json"
EVENTS = "events.jsonl"
SUMMARY = "summary.json"
CHECKPOINT = "checkpoint"


def stage_file(folder: Path, stage: int) -> Path:
    return folder / "predictions" / f"stage-{stage}.npz"
