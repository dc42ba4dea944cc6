"""A site is set like any setting, and tools choose devices by it."""

import json

import pytest
from pydantic import ValidationError

from agent.config import overlay as overlays
from agent.config.settings import Settings, Site

KOELN = "Köln, Hohe Straße"


def test_a_name_alone_keeps_the_files_empty_at():
    file = {"site": {"name": "old", "empty_at": "4:00"}}
    laid = overlays.laid_over(file, overlays.expanded({"site": "Ko\u0308ln "}))
    assert Site.model_validate(laid["site"]) == Site(name="Köln", empty_at="04:00")


@pytest.mark.parametrize("given", [" ", {"empty_at": "04:00"}, {"name": "a", "empty_at": "4"}])
def test_a_mistake_is_refused(given):
    with pytest.raises(ValidationError):
        Settings(device_id="d", site=given)


def test_tools_choose_by_site_and_show_its_name(boards, broker, edge_agent):
    boards.add("a", site={"name": KOELN})
    boards.add("b", site={"name": "Bonn\x1b[2J"})
    boards.add("c")
    listed = edge_agent("fleet", "--broker", broker.url, "--site", KOELN, "--json")
    assert [(row["device"], row["site"]) for row in json.loads(listed.stdout)] == [("a", KOELN)]
    missed = edge_agent("config", "get", "--broker", broker.url, "--site", "Ulm")
    assert f"is at 'Ulm'; known sites: 'Bonn\\x1b[2J', '{KOELN}'" in missed.stderr
