"""A serial from a clock that is far ahead neither locks a device out nor can be used again."""

import pytest

from agent.signing.orders import OrderError
from agent.supervisor.orders.record import Record
from agent.supervisor.orders.verify import DAY, MAX_SPENT, spend_serial

NOW = 20_000 * DAY
NEXT_YEAR = NOW + 365 * DAY


def take(record, serial, now, is_synced=True):
    """With `now` None, the clock has not been set."""
    changes = spend_serial(serial, "k", ["k", "spare"], record, now or 0, is_synced and bool(now))
    return record.model_copy(update=changes)


def test_only_a_set_clock_refuses_a_serial_over_a_day_ahead():
    assert take(Record(), NOW + DAY, NOW).serials == {"k": NOW + DAY}
    assert take(Record(), NEXT_YEAR, None).serials == {"k": NEXT_YEAR}
    with pytest.raises(OrderError, match=r"365\.0 days ahead"):
        take(Record(), NEXT_YEAR, NOW)


@pytest.mark.parametrize("holder", ["k", "spare"])
def test_one_that_is_held_is_spent_and_left_out_of_the_maximum(holder):
    record = take(Record(serials={holder: NEXT_YEAR}), NOW, NOW)
    record = take(record, NOW + 1, None)  # as after a boot with no time service
    for now in (None, NEXT_YEAR):
        with pytest.raises(OrderError, match="used before"):
            take(record, NEXT_YEAR, now)


def test_the_orders_from_before_it_stay_spent():
    record = take(take(Record(), NOW - 5, NOW), NEXT_YEAR, None)
    for serial in (NOW - 5, NOW - 30 * DAY):
        with pytest.raises(OrderError, match="replayed"):
            take(record, serial, NOW)


@pytest.mark.parametrize("is_synced", [True, False])
def test_a_clock_that_has_gone_back_lets_no_old_order_in(is_synced):
    record, last_month = Record(), NOW - 30 * DAY
    for serial in [last_month, *range(NOW - 2 * MAX_SPENT, NOW)]:
        record = take(record, serial, serial)
    for old in (last_month, last_month + 1):  # one that it took, and one that it never heard
        with pytest.raises(OrderError, match="replayed"):
            take(record, old, last_month, is_synced)
    assert take(record, NOW + 1, last_month, is_synced).serials == {"k": NOW + 1}
