"""What `config` prints: the settings in force, and what a change would do."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agent.cli.order_output import MAX_REASON, print_names, print_offline, print_stages
from agent.config import overlay as overlays
from agent.fleet.orders.run import DryRun
from agent.fleet.requests import RequestError
from agent.fleet.table import plain
from agent.protocol.messages import Setting

MAX_LINE = 10_000


def print_settings(
    answers: Mapping[str, list[Setting] | RequestError], keys: Sequence[str], as_json: bool
) -> None:
    def is_wanted(setting: Setting) -> bool:
        return not keys or f"{'.'.join(setting['key'])}.".startswith(tuple(f"{k}." for k in keys))

    chosen = {
        name: answer if isinstance(answer, RequestError) else list(filter(is_wanted, answer))
        for name, answer in answers.items()
    }
    if as_json:
        print(json.dumps([{"device": name, **_fields(answer)} for name, answer in chosen.items()]))
        return
    for name, answer in chosen.items():
        if isinstance(answer, RequestError):
            continue
        print(f"# {name}")
        for setting in answer:
            line = f"{'.'.join(setting['key'])}: {_text(setting['value'])}"
            print(plain(line, MAX_LINE) + "  # from afar" * setting["remote"])


def print_dry_run(found: DryRun, staged: bool, as_json: bool) -> None:
    plan = found.plan
    if as_json:
        each = {name: [d._asdict() for d in some] for name, some in found.preview.items()}
        turns = {"stages": plan.stages(), "left_out": plan.left_out(), "offline": plan.offline}
        print(json.dumps({"differences": each, "skipped": found.skipped, **turns}))
        return
    alike: dict[str, list[str]] = {}
    for name, some in found.preview.items():
        lines = [f"  {key}: {_text(before)} -> {_text(after)}" for key, before, after in some]
        alike.setdefault(plain_lines(lines, MAX_LINE) or "  no change", []).append(name)
    for name, why in found.skipped.items():
        alike.setdefault(f"  skipped: {plain(why, MAX_REASON)}", []).append(name)
    for text, names in alike.items():
        print(f"{' '.join(names)}\n{text}")
    print_stages(plan, staged)
    print_names("Beyond the last stage", plan.left_out())
    print_offline(plan)


def plain_lines(lines: Iterable[str], most: int = MAX_REASON) -> str:
    return "\n".join(plain(line, most) for line in lines)


def _fields(answer: list[Setting] | RequestError) -> dict[str, Any]:
    if isinstance(answer, RequestError):
        return {"error": str(answer)}
    settings: dict[str, Any] = {}
    for setting in answer:
        if setting["value"] is not None:
            settings = overlays.merged(settings, overlays.nested(setting["key"], setting["value"]))
    remote = [".".join(setting["key"]) for setting in answer if setting["remote"]]
    return {"settings": settings, "remote": remote}


def _text(value: Any) -> str:
    if isinstance(value, dict) and value:  # a whole source or rule
        return "{...}"
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
