"""Summaries are on wherever something is counted, unless they are turned off."""

import pytest
from pydantic import ValidationError

from agent.config import overlay as overlays
from agent.config.settings import Settings, Summaries
from tests.support.walks import RULES


def summaries(rules, **given):
    return Settings(device_id="d", sources={"cam": {"url": "0", **rules}}, **given).summaries


@pytest.mark.parametrize(
    ("rules", "given", "expected"),
    [
        ({"lines": RULES["lines"]}, None, Summaries()),
        ({"zones": RULES["zones"]}, None, Summaries()),
        ({}, None, None),
        (RULES, False, False),
        (RULES, "off", False),
        ({}, True, Summaries()),
        ({}, {"every": 60}, Summaries(every=60)),
    ],
)
def test_the_default_follows_the_rules(rules, given, expected):
    assert summaries(rules, summaries=given) == expected


def test_a_mistake_names_its_key():
    with pytest.raises(ValidationError) as raised:
        summaries({}, summaries={"every": 7})
    assert [error["loc"] for error in raised.value.errors()] == [("summaries", "every")]


def test_turning_them_on_from_afar_keeps_the_files_keep_days():
    file = {"summaries": {"keep_days": 365}}
    assert overlays.laid_over(file, overlays.expanded({"summaries": True})) == file
