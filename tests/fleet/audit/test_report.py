"""A `truth.csv` reads the same however it was saved, and the report says what it holds."""

import aiohttp
import pytest

from agent.errors import AgentError
from agent.fleet.audit.counting import serve
from agent.fleet.audit.folder import write
from agent.fleet.audit.proof import as_html
from agent.fleet.audit.report import Report
from agent.fleet.audit.truth import read_truth, write_truth

HEADING = "clip,line,direction,label,count\n"
TRUTH = {"c01": {("007", "in", "Bär"): 4}, "03": {}}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("clip,line,direction,label,count\r\nc01,7,in,Bär,4\r\n3,,,,0\r\n,,,,\r\n", "utf-8-sig"),
        ("sep=;\nClip;Line;Direction;Label;Count;\nC01;7;In;bär;4,0;\n3;;;;0;\n", "cp1252"),
        ("count\tclip\tline\tdirection\tlabel\r4\tc01\t'007\tin\tBär\r0\t03\r", "utf-16"),
        ('"clip","line","direction","label","count"\n"c01",7,"in","Ba\u0308r",4\n3,,,,0', "utf-8"),
    ],
)
def test_a_spreadsheet_changes_nothing(folder, text, encoding):
    folder.truth.write_bytes(text.encode(encoding))
    assert read_truth(folder.truth, folder.read()) == TRUTH


def test_what_is_written_reads_back_and_holds_no_formula(folder):
    truth = TRUTH | {"c02": {("007", "out", "=1+1"): 1}}
    write_truth(folder.truth, truth)
    assert read_truth(folder.truth, folder.read()) == truth
    assert ",=" not in folder.truth.read_text("utf-8")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("c09,007,in,Bär,1", "line 2: unknown clip `c09`"),
        ("c01,door,in,Bär,1", "unknown line `door`"),
        ("c01,007,up,Bär,1", "unknown direction `up`"),
        ("c01,007,in,Bär,-1", "must be a whole number"),
        ("c01,007,in,Bär,1\nc01,7,in,Bär,2", "line 3: c01 has a second row"),
    ],
)
def test_a_wrong_row_is_named(folder, rows, message):
    folder.truth.write_text(HEADING + rows, "utf-8")
    with pytest.raises(AgentError, match=message):
        Report.read(folder)


def test_only_counted_clips_are_compared_and_text_stays_text(folder):
    folder.write(folder.read().model_copy(update={"device": "<b>shop"}))
    folder.truth.write_text(HEADING + "c01,007,in,Bär,2\nc01,007,out,Bär,2\n03,,,,0", "utf-8")
    report = Report.read(folder)
    found = report.as_json()
    for part in (found, found["lines"]["007"]):
        assert [part[key] for key in ("counted", "true", "bias", "error")] == [3, 4, -0.25, 0.75]
    assert found["uncounted"] == ["c02"]
    assert [each["clip"] for each in found["disagreements"]] == ["c01"]
    assert "too few crossings to tell. At this rate it takes about 23 more" in "".join(
        report.as_text()
    )
    assert "&lt;b&gt;shop" in as_html(report)
    assert "<b>shop" not in as_html(report)


@pytest.mark.parametrize(("settings", "true"), [({}, 7), ({"lines": {}}, 3)])
def test_a_crossing_of_a_line_that_a_clip_does_not_name_is_not_lost(folder, settings, true):
    """Only a clip that says how it was counted can have had a line that was off."""
    audit = folder.read()
    audit.clips[1].counts, audit.clips[1].settings = {}, settings
    folder.write(audit)
    folder.truth.write_text(HEADING + "c01,007,in,Bär,3\nc02,007,in,Bär,4\n03,,,,0", "utf-8")
    report = Report.read(folder)
    assert report.overall.true == report.lines["007"].true == true
    assert ("4 of the person's crossings" in "".join(report.caveats())) == bool(settings)


async def test_a_clip_whose_recording_is_gone_is_counted_from_its_first_frame(folder):
    audit = folder.read()
    audit.clips[0].lead = audit.clips[1].lead = 3
    folder.write(audit)
    write(folder.recording("c01"), b"")
    async with serve(folder) as url, aiohttp.request("GET", f"{url}audit") as response:
        assert [clip["lead"] for clip in (await response.json())["clips"]] == [3, 0, 0]
