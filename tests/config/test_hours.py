"""Hours take days and several spans, and go by the clock on the wall."""

from datetime import datetime

import pytest

from agent.config.hours import Hours, own_time_zone

SHOP = "Mon-Fri 09:00-12:30,14:00-18:00; Sat 09:00-13:00"
DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


def wall(text):
    return datetime.fromisoformat(f"2026-06-0{DAYS.index(text[:3]) + 1}T{text[4:]}")


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        (SHOP, ["Mon 09:00", "Fri 17:59", "Sat 12:45"], ["Mon 12:30", "Sat 14:00", "Sun 10:00"]),
        ("20:00-06:00", ["Mon 05:59", "Sun 20:00"], ["Mon 06:00"]),
        ("Sun 22:00-02:00", ["Sun 23:00", "Mon 01:00"], ["Sun 01:00", "Mon 23:00"]),
        ("friday\N{EN DASH}MO, Wed: 9:00 - 24:00;", ["Mon 23:59", "Wed 09:00"], ["Tue 10:00"]),
        ("Sat,Sun", ["Sat 00:00", "Sun 23:59"], ["Mon 00:00"]),
    ],
)
def test_what_is_inside(text, inside, outside):
    assert [each for each in inside + outside if Hours(text).include(wall(each))] == inside


@pytest.mark.parametrize(
    "text", ["", "9-17", "Mon-", "S 09:00-10:00", "Mon 09:00", "08:00-08:00", "Sat;;Sun"]
)
def test_a_mistake_is_refused(text):
    with pytest.raises(ValueError, match=r"must be such as|starts when it ends"):
        Hours(text)


@pytest.mark.parametrize("given", ["Asia/Tokyo", ":/usr/share/zoneinfo/Asia/Tokyo"])
def test_the_machines_own_zone_has_a_name(monkeypatch, given):
    monkeypatch.setenv("TZ", given)
    assert own_time_zone() == "Asia/Tokyo"
