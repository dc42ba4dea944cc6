"""The alerts, problems and absences that a person should hear of. It does no I/O."""

from collections.abc import Mapping

from agent.fleet import parse
from agent.fleet.devices import Device
from agent.fleet.table import plain
from agent.protocol.messages import Counts

MAX_PROBLEMS = 20  # of one device
MAX_TEXT = 300
ALERTS = {"zone_dwell": "someone has stayed too long in", "zone_crowded": "too many are in"}
BROKER = "/broker"


class Troubles:
    """A trouble's key is a path that starts with its device, such as `d1/alert/door/queue/type`."""

    def __init__(self, told: Mapping[str, str], patience: float) -> None:
        """A trouble is news once it has lasted for `patience` seconds. An alert is news at once."""
        self.standing = dict(told)  # the text of each that has begun and not ended
        self._patience = patience
        self._found: dict[str, dict[str, str]] = {}  # the present troubles, by `_subject`
        self._first_seen: dict[str, float] = {}
        self._news: list[str] = []
        for key, text in told.items():
            self._found.setdefault(_subject(key), {})[key] = text

    def see_status(self, device: Device, now: float) -> None:
        """A device that is offline or starting says nothing of its problems, so those stand."""
        name, problems = device.name, device.status["problems"] if device.status else []
        away = {f"{name}/offline": f"{_title(device)} is offline"}
        self._replace(f"{name}/offline", {} if device.reachable else away, now)
        if not device.reachable or any(each["code"] == "starting" for each in problems):
            self._forget_unconfirmed(f"{name}/problem")
            return
        found = {}
        for each in problems[:MAX_PROBLEMS]:
            source, what = each.get("source"), each["message"] or each["code"]
            text = ": ".join(filter(None, [_title(device), source, what]))
            found[f"{name}/problem/{source or ''}/{each['code']}"] = text
        self._replace(f"{name}/problem", found, now)

    def see_counts(self, device: Device, source: str, payload: bytes, now: float) -> None:
        subject = f"{device.name}/alert/{source}"
        counts = parse.read(Counts, payload) if b'"alerts"' in payload else None
        where = f"{_title(device)}: {source}"
        found = {
            f"{subject}/{zone}/{kind}": f"{where}: {ALERTS.get(kind, kind)} {zone}"
            for zone, kinds in (counts.get("alerts", {}) if counts else {}).items()
            for kind in kinds
        }
        self._replace(subject, found, now)
        for key in found.keys() & self._first_seen.keys():
            self._begin(key)

    def see_broker(self, error: str | None, now: float) -> None:
        found = {BROKER: f"no connection to the broker: {error}"} if error else {}
        self._replace(BROKER, found, now)

    def forget(self, name: str, now: float) -> None:
        """All of a retired device's troubles end."""
        for subject in [each for each in self._found if each.startswith(f"{name}/")]:
            self._replace(subject, {}, now)

    def news(self, now: float) -> list[str]:
        """Return a line for each that has begun or ended since the last call."""
        for key, since in list(self._first_seen.items()):
            if BROKER in self._found and key != BROKER:
                self._first_seen[key] = now  # A broker that shuts down calls every device offline.
            elif now - since >= self._patience:
                self._begin(key)
        news, self._news = self._news, []
        return news

    def _replace(self, subject: str, found: dict[str, str], now: float) -> None:
        for key in self._found.pop(subject, {}).keys() - found.keys():
            self._first_seen.pop(key, None)
            if key in self.standing:
                self._news.append(f"Over: {self.standing.pop(key)}")
        if found:
            self._found[subject] = found
        for key in found.keys() - self.standing.keys():
            self._first_seen.setdefault(key, now)

    def _forget_unconfirmed(self, subject: str) -> None:
        for key in self._found.get(subject, ()):
            self._first_seen.pop(key, None)

    def _begin(self, key: str) -> None:
        del self._first_seen[key]
        self.standing[key] = plain(self._found[_subject(key)][key], MAX_TEXT)
        self._news.append(self.standing[key])


def _subject(key: str) -> str:
    """Return the start of the key, which all troubles that one message reports have in common."""
    levels = key.split("/")
    return "/".join(levels[: 3 if levels[1] == "alert" else 2])


def _title(device: Device) -> str:
    return f"{device.name} ({device.site_name})" if device.site_name else device.name
