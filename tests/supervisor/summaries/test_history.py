"""The history is bounded, and gets its dates right once a clock is to be had."""

import contextlib
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from agent.supervisor.broker.commands import page
from agent.supervisor.summaries import history as module
from agent.supervisor.summaries.figures import Figures
from agent.supervisor.summaries.history import Dating, History, HistoryError
from agent.supervisor.summaries.query import read_query
from agent.supervisor.summaries.recorder import Interval

NOON, DAY = 1_798_200_000, 86_400
NO_DATING = Dating("another boot", 0, 900)


def interval(start, offset=None, sources=("cam",)):
    figures = Figures(900, {"lines.gate": 900, "in/gate/person": 2})
    return Interval(str(start), start, start + 900, dict.fromkeys(sources, figures), offset, "boot")


def starts(history, dating=NO_DATING):
    with history.read(NOON - DAY, 2**40, [], dating) as (entries, extent):
        return [(entry.start - NOON, entry.unsure) for entry in entries], extent["undated"]


def lost(history):
    with history.read(NOON, 2**40, [], NO_DATING) as (_, extent):
        return extent.get("lost")


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "summaries.db")


def test_what_was_counted_in_1970_is_dated_by_the_asker_and_then_by_the_clock(history):
    history.add([interval(0, offset=-5), interval(900, offset=-5)], DAY, None)
    assert starts(history) == ([], 2)
    dated = ([(0, True), (900, True)], 0)
    assert starts(history, Dating("boot", NOON + 20, 900)) == dated
    history.add([], DAY, Dating("boot", NOON + 20, 900))
    history.add([interval(900, offset=-5)], DAY, None)  # again, as after a kill
    assert starts(history) == dated


def test_the_asker_confirms_or_corrects_a_clock_that_is_never_set(history):
    history.add([interval(NOON, offset=NOON)], DAY, None)
    assert starts(history) == ([(0, True)], 0)
    assert starts(history, Dating("boot", NOON + 3, 1)) == ([(0, False)], 0)
    assert starts(history, Dating("boot", NOON + DAY, 900)) == ([(DAY, True)], 0)


def test_a_clock_that_proves_right_clears_the_doubt(history):
    history.add([interval(NOON, offset=NOON)], DAY, Dating("boot", NOON + 1, 900))
    assert starts(history) == ([(0, False)], 0)


def test_it_forgets_by_running_time_but_not_by_the_clock(history):
    history.add([interval(NOON)], DAY, None)
    history.add([interval(NOON + 900 * DAY)], DAY, None)
    assert len(starts(history)[0]) == 2
    history.add([interval(NOON + 900)], 1e-9, None)
    assert starts(history)[0] == [(900, False)]


def test_only_a_full_card_cuts_it_short_and_that_is_said(history, monkeypatch, tmp_path):
    card = SimpleNamespace(free=10**10)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: card)
    monkeypatch.setattr(module, "ASSURED_BYTES", 50_000)
    monkeypatch.setattr(module, "SPARE_BYTES", 30_000)

    def add(numbers):
        return history.add([interval(NOON + 900 * n) for n in numbers], DAY, None)

    assert add(range(1000)) is None and add([1000]) is None
    assert len(starts(history)[0]) == 1001 and not lost(history)
    card.free, size = 10**6, (tmp_path / "summaries.db").stat().st_size
    for first in range(1001, 2001, 50):
        assert add(range(first, first + 50)) is not None
    kept = starts(history)[0]
    assert 500 < len(kept) < 1001 and kept[-1][0] == 900 * 2000
    assert lost(history) == {"cause": "card_full", "until": NOON + kept[0][0]}
    assert (tmp_path / "summaries.db").stat().st_size == size


def test_quiet_rules_take_little_room_and_read_back_the_same(history, tmp_path):
    sums = {f"lines.door{n}": 899.123456789 for n in range(64)} | {"lines.off": 0, "zones.pit": 9}
    sums |= {"count/pit/dog": 0, "timed/pit/cat": 1, "dwell/pit/cat": 0}
    figures = Figures(899.123456789, sums, {"count/pit/dog": 1, "dwell/pit/cat": 0}, {"zones.pit"})
    history.add([Interval(str(n), NOON, NOON + 900, {"c": figures}) for n in range(500)], DAY, None)
    assert (tmp_path / "summaries.db").stat().st_size < 500 * 450
    with history.read(NOON, NOON + DAY, [], NO_DATING) as (entries, _):
        assert next(entries).figures.fields(900) == figures.fields(900)


def test_a_loss_is_remembered_until_it_would_have_expired(history):
    history.note_replacement()
    history.add([interval(NOON)], DAY, None)
    assert lost(history) == {"cause": "replaced", "until": NOON}
    history.add([interval(NOON + 900)], 1e-9, None)
    assert not lost(history)


def test_a_damaged_file_is_set_aside(history, tmp_path):
    (tmp_path / "summaries.db").write_bytes(b"junk" * 2000)
    with pytest.raises(HistoryError, match="set aside"):
        history.add([interval(NOON)], DAY, None)
    history.add([interval(NOON)], DAY, None)
    assert starts(history)[0] and (tmp_path / "summaries.damaged").exists()
    assert lost(history) == {"cause": "damaged", "until": NOON}


@pytest.mark.parametrize("number", range(1, module.FORMAT + 1))
def test_every_format_opens_whole_and_takes_more(history, tmp_path, number):
    fixture = Path(__file__).parents[2] / f"fixtures/summaries-{number}.db"
    shutil.copy(fixture, tmp_path / "summaries.db")
    for count in (2, 3):
        with history.read(NOON, NOON + DAY, [], NO_DATING) as (entries, _):
            assert [entry.figures for entry in entries] == [interval(NOON).sources["cam"]] * count
        history.add([interval(NOON + 9000)], DAY, None)


def test_each_gives_what_came_after_an_id_whatever_its_date(history):
    def ids(after):
        query = read_query({"each": True, "after": after})
        with query.select(history, [unfiled], [still_open], NO_DATING) as (entries, _):
            return [item["id"] for _, item in query.answer(entries)]

    *filed, unfiled, still_open = made = [interval(NOON - 900 * n) for n in range(4)]
    history.add(filed, DAY, None)
    ended = [f"{each.id}-cam" for each in made[:-1]]
    assert [ids(after) for after in ("gone", *ended)] == [ended, ended[1:], ended[2:], []]


def test_pages_hold_every_period_of_every_source_once(history):
    sources = [f"cam{n}" for n in range(7)]
    *past, present = [interval(NOON + 900 * n, sources=sources) for n in range(400)]
    history.add([*past, present], DAY, None)
    request, items, pages = {"since": NOON, "periods": [[1800, 100], [3600, 50]]}, [], 0
    with contextlib.suppress(KeyError):
        while query := read_query(request):
            with history.read(*query.span(), [present], NO_DATING) as (entries, _):
                answer = page(query.answer(entries))
            items, pages = items + answer["items"], pages + 1
            request["after"] = answer["next"]
    assert pages > 1
    assert [(i["period"], i["source"], i["lines"]["gate"]["in"]["person"]) for i in items] == [
        (n, source, 4 if n < 100 else 8) for n in range(150) for source in sources
    ]


@pytest.mark.parametrize("periods", [None, [[0, 1]], [[1, 10_000]] * 2, "7d"])
def test_a_bad_request_is_explained(periods):
    with pytest.raises(ValueError, match="periods"):
        read_query({"since": 0, "periods": periods})
