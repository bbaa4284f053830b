"""Calls in any order: ids never change or return, and one that fails changes nothing."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from neotaxa import Engine, InputError, Model, Proposal, StageFinished, Strategy
from neotaxa.storage.snapshots import has_snapshot
from neotaxa.stream.snapshot import as_files

from worlds import blobs

AXES = st.lists(st.integers(0, 11), min_size=1, max_size=3, unique=True)
IDS = st.integers(0, 6)


class ByAxis(Strategy):
    """A class for each axis with three rows or more. It counts its stages, to have a state."""

    stages = torch.zeros(())

    def discover(self, stage, memory):
        self.stages = self.stages + 1
        axes, known = stage.features.argmax(1).tolist(), memory.means.argmax(1).tolist()
        known += sorted({axis for axis in axes if axes.count(axis) > 2} - {*known})
        return Proposal(torch.tensor([known.index(a) if a in known else -1 for a in axes]))

    def state_dict(self):
        return {"stages": self.stages}

    def load_state_dict(self, state):
        self.stages = state["stages"]


def fail(event):
    raise InputError("a listener failed")


class Life(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.engine = Engine(ByAxis(), device="cpu", pool_rows=5)
        self.engine.learn(*blobs(range(3), 3))
        self.axis_of = {0: 0, 1: 1, 2: 2}
        """Of every id that the engine has, or that was ever saved."""
        self.ever_saved, self.merges, self.snapshots = set(), {}, {}
        self.save()

    def teardown(self):
        shutil.rmtree(self.folder)

    def attempt(self, call, *arguments, failing=False):
        before = as_files(self.engine.saved())
        stop = self.engine.subscribe(StageFinished, fail if failing else lambda event: None)
        try:
            result = call(*arguments)
        except InputError:
            assert as_files(self.engine.saved()) == before
            return False
        finally:
            stop()
        for class_id in getattr(result, "new_classes", ()):
            assert class_id > max(self.axis_of)
            self.axis_of[class_id] = self.axes()[class_id]
        return True

    def axes(self):
        memory = self.engine.memory
        return dict(zip(memory.ids, memory.means.argmax(1).tolist(), strict=True))

    @rule(axes=AXES, failing=st.booleans())
    def learn(self, axes, failing):
        self.attempt(self.engine.learn, *blobs(axes, 2), failing=failing)

    @rule(axes=AXES, rows=st.sampled_from([1, 3]), width=st.sampled_from([24, 24, 24, 12]))
    def feed(self, axes, rows, width):
        self.attempt(self.engine.feed, blobs(axes, rows, width=width)[0])

    @rule(failing=st.booleans())
    def close(self, failing):
        self.attempt(self.engine.close_stage, failing=failing)

    @rule(source=IDS, into=IDS)
    def merge(self, source, into):
        if self.attempt(self.engine.merge, source, into):
            self.merges = self.merges | {self.today(source): self.today(into)}

    @rule()
    def save(self):
        self.engine.save(self.folder, keep=4)
        self.current = max(self.snapshots, default=0) + 1
        self.snapshots[self.current] = (self.engine.classes, self.merges)
        self.ever_saved |= {*self.engine.memory.ids}

    @rule()
    def load(self):
        self.engine = Engine.load(self.folder, "cpu", strategy=ByAxis())
        classes, self.merges = self.snapshots[self.current]
        assert self.engine.classes == classes
        self.axis_of = {class_id: self.axis_of[class_id] for class_id in self.ever_saved}

    @rule(to=st.none() | st.integers(1, 4))
    def rollback(self, to):
        try:
            self.current = Model(self.folder).rollback(to)
        except InputError:
            assert has_snapshot(self.folder)
        self.load()

    def today(self, class_id):
        return self.today(self.merges[class_id]) if class_id in self.merges else class_id

    @invariant()
    def each_id_means_what_it_did(self):
        axes = self.axes()
        assert axes.items() <= self.axis_of.items()
        assert [each.id for each in self.engine.classes] == sorted({*map(self.today, axes)})
        assert all(self.engine.resolve(class_id) == self.today(class_id) for class_id in axes)
        for axis, found in enumerate(self.engine.predict(np.eye(24))):
            owners = {self.today(class_id) for class_id in axes if axes[class_id] == axis}
            assert found in owners or not owners


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=12, stateful_step_count=30)
