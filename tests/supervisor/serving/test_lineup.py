"""A candidate that keeps failing is tried ever more rarely."""

from pathlib import Path

from agent.ipc import Candidate
from agent.supervisor.serving.lineup import Lineup, Release


def test_loading_between_crashes_does_not_reset_the_wait():
    chip, cpu = (Candidate(Path("m"), name, Path(), "m", "0") for name in ("hailo", "onnxruntime"))
    lineup, release, waits = Lineup(), Release([chip, cpu], Path("m"), "m"), []
    lineup.set_releases([release])
    for _ in range(8):
        lineup.mark(release, chip, "crashed", "it hung")
        assert lineup.best(blind=False) == (release, cpu)
        failure = lineup.shortfall(cpu)
        waits.append(round(failure.retry_at(blind=False) - failure.at))
        lineup.absolve(chip)
    assert waits == [30, 60, 120, 240, 480, 960, 1800, 1800]
