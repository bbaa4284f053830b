import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from neotaxa import Event, run
from neotaxa.integrations.tensorboard import TensorBoard

from worlds import QUICK_HAPPY, blobs, small_scenario, trained


def scalars(folder):
    log = EventAccumulator(str(folder)).Reload()
    return {tag: {e.step: e.value for e in log.Scalars(tag)} for tag in log.Tags()["scalars"]}


def test_a_run_logs_scores_by_stage_and_losses_by_step(tmp_path):
    listeners = [TensorBoard(tmp_path)]
    outcome = run(small_scenario(), "happy", listeners=listeners, settings=QUICK_HAPPY)
    logged = scalars(tmp_path)
    assert logged["accuracy/all"] == pytest.approx({s.stage: s.all for s in outcome.summary.stages})
    assert logged["stage_1/epoch"] == {0: 1, 1: 2, 2: 3}


def test_an_engine_logs_its_classes_and_alarms(tmp_path):
    engine = trained("scout")
    engine.subscribe(Event, TensorBoard(tmp_path))
    engine.discover(blobs(range(5), seed=1)[0])
    logged = scalars(tmp_path)
    assert (logged["classes/found"], logged["alarms/NoveltyArrived"]) == ({1: 5}, {1: 1})


@pytest.mark.usefixtures("without_reports")
def test_both_commands_log_the_same(neotaxa):
    neotaxa("run digits --strategy frozen --tensorboard one")
    neotaxa("compare digits --strategies frozen --seeds 0 --tensorboard many")
    one, many = scalars("one"), scalars("many/frozen-seed0")
    assert {**one, "seconds": 0} == {**many, "seconds": 0}
    assert len(one["accuracy/all"]) > 1
