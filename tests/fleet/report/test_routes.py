"""A route's figures go from a device's summaries to a report's rows, over any period."""

from agent.fleet.report import formats
from agent.fleet.report.history import DeviceHistory
from agent.fleet.report.merge import merged
from agent.fleet.report.periods import Periods
from agent.fleet.report.rows import Report
from tests.supervisor.summaries.test_recorder import NOON, Board

LINES = {"north": {"points": [[0, 0.2], [1, 0.2]]}, "east": {"points": [[0.8, 0], [0.8, 1]]}}
ROUTES = {"left": {"from": "north", "to": "east", "metres": 20}}
CAR = {"label": "car", "track_id": 1}
UNPAIRED = {"type": "route_unpaired", "name": "north", **CAR}


def summaries(*speeds_by_minute, lines=LINES):
    """Each minute also has one unpaired car."""
    board = Board(lines=lines, routes=ROUTES)
    board.recorder.lose_sight()  # A new worker has the same routes.
    for speeds in speeds_by_minute:
        board.see(UNPAIRED, *({"type": "route", "name": "left", "speed": n, **CAR} for n in speeds))
        board.run(60)
    return [each | {"source": "cam", "period": 0} for each in board.summaries()]


def test_two_summaries_add_up_to_the_percentile_and_the_share_of_the_whole():
    slow, fast = summaries([4.26, *range(21, 37)], [50, 60, 70])
    assert (slow["routes"]["left"]["car"]["p85_speed"], fast["unpaired_share"]) == (
        34,
        {"north": 0.25},
    )
    whole = merged([slow, fast])
    car = whole["routes"]["left"]["car"]
    assert (car["count"], car["mean_speed"], car["p85_speed"]) == (20, 32.01, 36)
    assert car["speeds"]["4.3"] == 1
    assert (whole["unpaired"], whole["unpaired_share"]) == ({"north": 2}, {"north": 0.091})


def test_a_route_is_observed_only_while_both_its_lines_are():
    (summary,) = summaries([], lines=LINES | {"east": LINES["east"] | {"active": "20:00-06:00"}})
    assert summary["observed_by"] == {"lines.east": 0, "routes.left": 0}


def test_a_report_has_a_row_for_a_route_with_the_unpaired_share_beside_it():
    history = DeviceHistory("d1")
    history.add(*summaries([30, 40, 50]))
    report = Report(Periods.parse("1m", None, "1m", None, NOON + 60), [history])
    (row,) = (record for record in formats.records(report) if record["kind"] == "route")
    keys = "name", "label", "count", "mean_speed", "p85_speed", "unpaired", "unpaired_share"
    assert [row[key] for key in keys] == ["left", "car", 3, 40, 50, 1, 0.25]
    assert list(formats.table(report))[-1].split()[-6:] == [
        "3",
        "40.0",
        "km/h",
        "50.0",
        "km/h",
        "25.0%",
    ]
