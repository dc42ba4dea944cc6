"""The report as one HTML file for a customer. It holds no picture and no script."""

import time
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from string import Template

from agent import __version__
from agent.fleet import parse
from agent.fleet.audit.accuracy import Accuracy
from agent.fleet.audit.folder import Clip
from agent.fleet.audit.report import Report, advice, cells, percent, verdict

TEMPLATE = Path(__file__).with_name("proof.html")
SCALES = (0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)  # how far the chart may reach, each way


def as_html(report: Report) -> str:
    audit, clips, overall = report.audit, report.clips, report.overall
    lines = [[name, *cells(each)] for name, each in report.lines.items()]
    lines += [["All lines", *cells(overall)]] if len(lines) > 1 else []
    lines += [["As recorded", *cells(report.recorded)]] if report.recorded else []
    seconds = round(sum(clip.seconds for clip in clips))
    facts = {
        "Device" if audit.device else "Video": audit.device or audit.video,
        "Camera": audit.source,
        "Model": "; ".join(report.models),
        "Recorded": " to ".join(dict.fromkeys([_start(clips[0]), _start(clips[-1])])),
        "Sample": f"{len(clips)} clips, {seconds // 60} min {seconds % 60} s in all",
        "Reported": f"{time.strftime('%Y-%m-%d')}, by edge-agent {__version__}",
    }
    texts = {
        "title": audit.title,
        "verdict": verdict(overall),
        "explanation": f"{_explanation(overall)} {advice(overall)}",
        "counted": f"{overall.counted:,}",
        "true": f"{overall.true:,}",
        "bias": percent(overall.bias),
        "counter": "Counted in a replay" if report.recorded else "Counted by the device",
    }
    return Template(TEMPLATE.read_text("utf-8")).substitute(
        {name: escape(text) for name, text in texts.items()},
        chart=_chart(overall),
        caveats="".join(f"<p class=caveat>{escape(text)}</p>" for text in report.caveats()),
        facts="".join(f"<dt>{k}</dt><dd>{escape(v)}</dd>" for k, v in facts.items() if v),
        lines=_rows(lines),
        clips=_rows(_clip_cells(report, clip) for clip in clips),
    )


def _explanation(figures: Accuracy) -> str:
    if not figures.interval:
        return ""
    low, high = map(percent, figures.interval)
    return f"With 95% confidence, the count differs from the true one by between {low} and {high}."


def _chart(figures: Accuracy) -> str:
    if not figures.interval or figures.bias is None:
        return ""
    farthest = max(map(abs, figures.interval))
    reach = next((scale for scale in SCALES if scale >= farthest), farthest)
    low, high, bias = (50 + 50 * share / reach for share in (*figures.interval, figures.bias))
    return (
        f'<div class=chart><i class=range style="left:{low:.1f}%;right:{100 - high:.1f}%"></i>'
        f'<i class=zero></i><i class=point style="left:{bias:.1f}%"></i></div>'
        f"<div class=axis><span>{reach:.0%} too low</span><span>exact</span>"
        f"<span>{reach:.0%} too high</span></div>"
    )


def _clip_cells(report: Report, clip: Clip) -> list[str]:
    counted, true, wrong = report.pair(clip)
    return [clip.id, _start(clip), str(counted), str(true), str(wrong or "")]


def _start(clip: Clip) -> str:
    if isinstance(clip.start, str):
        return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(parse.seconds_of(clip.start)))
    minutes, seconds = divmod(int(clip.start), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _rows(rows: Iterable[Sequence[str]]) -> str:
    texts = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows)
    return "\n".join(f"<tr>{text}</tr>" for text in texts)
