"""The entities that Home Assistant shows for a device, by their ids within it."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

from agent.config.sources import Source
from agent.protocol.topics import DEFAULT_MODEL, Topics

Entities = dict[str, dict[str, Any]]

MEASURED = {"state_class": "measurement"}
TOTAL = {"state_class": "total_increasing"}
ALERT = {"platform": "binary_sensor", "device_class": "safety"}
DIAGNOSTIC = {"entity_category": "diagnostic"}


def of_device(topics: Topics, models: Iterable[str]) -> Entities:
    def entity(name: str, topic: str, value: str, **settings: Any) -> dict[str, Any]:
        online = "value_json.state != 'offline'"
        return _entity(name, topics(topic), value, topics, online) | DIAGNOSTIC | settings

    problems = "value_json.problems | map(attribute='message') | join('; ') | truncate(250)"
    named = {
        _id("model", name, key): entity(
            f"{name} {title}", "status", f"({_model(name)} or {{}}).get('{key}')"
        )
        for name in models
        for key, title in (("name", "model"), ("version", "model version"))
    }
    return {
        "state": entity("State", "status", "value_json.state"),
        "problem": entity(
            "Problem",
            "status",
            "'ON' if value_json.problems else 'OFF'",
            platform="binary_sensor",
            device_class="problem",
        ),
        "problems": entity("Problems", "status", f"{problems} or 'none'"),
        "model": entity("Model", "status", "(value_json.model or {}).get('name')"),
        "model_version": entity(
            "Model version", "status", "(value_json.model or {}).get('version')"
        ),
        "memory": entity(
            "Memory",
            "telemetry",
            "(value_json.memory.pss_bytes / 1e6) | round",
            device_class="data_size",
            unit_of_measurement="MB",
            **MEASURED,
        ),
        "cpu": entity(
            "CPU", "telemetry", "value_json.cpu.system_percent", unit_of_measurement="%", **MEASURED
        ),
        "temperature": entity(
            "Temperature",
            "telemetry",
            "value_json.temperature.values() | max if 'temperature' in value_json else None",
            device_class="temperature",
            unit_of_measurement="°C",
            **MEASURED,
        ),
        **named,
    }


def of_source(topics: Topics, name: str, source: Source) -> Entities:
    def entity(title: str, topic: str, value: str, *classifiers: str) -> dict[str, Any]:
        available = " and ".join([_is_watching(name, source), *map(_model, classifiers)])
        return _entity(f"{name} {title}", topic, value, topics, available)

    counts, fps = topics("counts", name), f"value_json.sources['{name}'].fps"
    entities = {
        _id(name, "fps"): entity("frame rate", topics("telemetry"), fps)
        | {"unit_of_measurement": "fps", **MEASURED, **DIAGNOSTIC}
    }
    for zone, rule in source.zones.items():
        needs = source.classifiers_of(rule)
        total = f"value_json.zones.get('{zone}', {{}}).values() | sum"
        entities[_id(name, "zone", zone)] = entity(zone, counts, total, *needs) | MEASURED
        for kind in rule.alerts():
            in_force = f"value_json.get('alerts', {{}}).get('{zone}', [])"
            raised = f"'ON' if '{kind}' in {in_force} else 'OFF'"
            title = f"{zone} {kind.removeprefix('zone_')} alert"
            entities[_id(name, kind, zone)] = entity(title, counts, raised, *needs) | ALERT
    for line, crossed in source.lines.items():
        needs = source.classifiers_of(crossed)
        for way in ("in", "out"):
            # A missing line is unknown. After a zero, Home Assistant would count its total again.
            total = f"value_json.lines['{line}']['{way}'].values() | sum"
            total += f" if '{line}' in value_json.lines else None"
            counted = entity(f"{line} {way}", counts, total, *needs)
            entities[_id(name, "line", line, way)] = counted | TOTAL
    for route, ends in source.routes.items():
        first, second = source.lines[ends.from_], source.lines[ends.to]
        needs = source.classifiers_of(first) + source.classifiers_of(second)
        total = f"value_json.routes['{route}'].values() | sum(attribute='count')"
        total += f" if '{route}' in value_json.get('routes', {{}}) else None"
        entities[_id(name, "route", route)] = entity(route, counts, total, *needs) | TOTAL
    for line in source.routes_from().values():
        total = f"value_json.get('unpaired', {{}}).get('{line}')"
        entities[_id(name, "unpaired", line)] = entity(f"{line} unpaired", counts, total) | TOTAL
    return entities


def of_label(topics: Topics, name: str, source: Source, label: str) -> Entities:
    quoted = json.dumps(label, ensure_ascii=False)  # A template reads this as plain text.
    value = f"'ON' if {quoted} in value_json.labels else 'OFF'"
    topic = topics("presence", name)
    entity = _entity(f"{name} {label}", topic, value, topics, _is_watching(name, source))
    kind = {"platform": "binary_sensor", "device_class": "occupancy"}
    return {presence_id(name, label): entity | kind}


def presence_id(source: str, label: str) -> str:
    return _id(source, "presence", label)


def _entity(name: str, topic: str, value: str, topics: Topics, available: str) -> dict[str, Any]:
    return {
        "platform": "sensor",
        "name": name,
        "state_topic": topic,
        "value_template": "{{ " + value + " }}",
        "availability_topic": topics("status"),
        "availability_template": f"{{{{ 'online' if {available} else 'offline' }}}}",
    }


def _is_watching(name: str, source: Source) -> str:
    return f"{_model(source.model)} and value_json.sources['{name}'].state != 'down'"


def _model(name: str) -> str:
    """Return the template expression that finds this model in the status."""
    named = f"get('models', {{}}).get('{name}')"
    return f"value_json.{'model' if name == DEFAULT_MODEL else named}"


def _id(*parts: str) -> str:
    """Make a readable id. A digest tells apart names that differ only in dropped characters."""
    mark = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:6]
    return re.sub(r"[^A-Za-z0-9]+", "_", "_".join(parts))[:40] + f"_{mark}"
