"""Running the checks in order, and reporting them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent.config.known_certificates import KnownCertificates
from agent.config.settings import Settings
from agent.doctor import checks, runtimes
from agent.errors import ModelError
from agent.models.discovery import find_candidates
from agent.models.pull import can_pull
from agent.protocol.ipc import Candidate
from agent.system.isolate import failed, isolated
from backends.contract import Finding
from backends.table import BACKENDS, import_backend

if TYPE_CHECKING:
    from agent.vision.checks.answers import Answer

BUILD_SECONDS = 3600
REFERENCES = ("onnxruntime", "opencv")  # they run the ONNX file as it is


@dataclass
class Report:
    """`show` is given each section as it is finished, since the checks can take minutes."""

    settings: Settings
    seconds: float  # for one check
    show: Callable[[str, Sequence[Finding]], None]
    backends: dict[str, runtimes.Verdict] = field(default_factory=dict)
    sections: dict[str, list[Finding]] = field(default_factory=dict)
    self_tests: dict[str, list[Finding]] = field(default_factory=dict)
    _loaded: dict[str, list[Candidate]] = field(default_factory=dict)  # by the model's name

    @property
    def problems(self) -> int:
        groups = [*self.sections.values(), *self.self_tests.values()]
        groups += [verdict.findings for verdict in self.backends.values()]
        return sum(not finding.ok for findings in groups for finding in findings)

    def as_json(self) -> dict[str, Any]:
        def listed(findings: list[Finding]) -> list[dict[str, Any]]:
            return [finding._asdict() for finding in findings]

        backends = {
            name: {
                "available": verdict.reason is None,
                "reason": verdict.reason,
                "present": verdict.absent is None,
                "findings": listed(verdict.findings),
            }
            for name, verdict in self.backends.items()
        }
        sections = {title: listed(findings) for title, findings in self.sections.items()}
        tests = {name: listed(findings) for name, findings in self.self_tests.items()}
        report = {"schema": 1, "ok": not self.problems, "backends": backends, **sections}
        return report | ({"self_test": tests} if tests else {})

    def examine_board(self) -> None:
        device = Finding("device_id", True, self.settings.device_id)
        self._add("system", [*isolated("system", checks.system, self.seconds), device])
        for name in BACKENDS:
            pinned = name == self.settings.backend
            self.backends[name] = verdict = runtimes.examine(name, pinned, self.seconds)
            if verdict.findings:
                self.show(name, verdict.findings)

    def examine_settings(self) -> None:
        settings = self.settings
        self._add("sources", list(self._sources()))
        self._add("broker", self._check("connection", checks.broker, settings))
        if keys := list(checks.keys(settings.updates)):
            self._add("keys", keys)
        self._add("from_afar", list(checks.from_afar(settings)))
        self._add("model", list(self._model()))
        if capacity := self._capacity():
            self._add("capacity", capacity)
        self._add("state_dir", self._check("access", checks.state_dir, settings.state_dir))

    def self_test(self, candidates: Sequence[Candidate], pictures: Sequence[Path]) -> None:
        """Test each backend that has a file, starting with the reference for the others."""
        from agent.doctor import selftest

        groups = self._runnable(candidates)
        if not groups:
            self._add("model", [self._nothing_runs(candidates)])
        reference: list[Answer] = []
        for name in sorted(groups, key=lambda name: name not in REFERENCES):
            findings, answers = self._test(groups[name], pictures)
            if answers and reference:
                findings.append(selftest.agreement(answers, reference))
            elif name in REFERENCES:
                reference = answers
            elif answers:
                findings.append(Finding("agreement", True, "not checked: no ONNX file ran"))
            self.self_tests[name] = findings
            self.show(f"self-test on {name}", findings)

    def _test(
        self, candidates: list[Candidate], pictures: Sequence[Path]
    ) -> tuple[list[Finding], list["Answer"]]:
        from agent.doctor import selftest

        findings: list[Finding] = []
        if hasattr(import_backend(candidates[0].backend), "build"):
            build = partial(selftest.build, candidates, self.settings)
            findings += isolated("build", build, BUILD_SECONDS)
        if not all(finding.ok for finding in findings):
            return findings, []
        test = partial(selftest.run, candidates, self.settings, pictures)
        items = isolated("run", test, self.seconds + self.settings.worker.load_timeout)
        findings += [item for item in items if isinstance(item, Finding)]
        answers = [answer for item in items if isinstance(item, list) for answer in item]
        return findings, answers if len(answers) == max(1, len(pictures)) else []

    def _sources(self) -> Iterator[Finding]:
        if not self.settings.sources:
            yield Finding("sources", True, "not checked: none is set; give --config FILE")
        certificates = KnownCertificates(self.settings.state_dir)
        for name, source in self.settings.sources.items():
            check = partial(checks.source, name, certificates.pin(source))
            fix = "check the camera and its cable"
            yield from isolated(name, check, self.seconds + source.timeout, fix)

    def _model(self) -> Iterator[Finding]:
        for name in self.settings.models_in_use():
            for finding in self._load(name):
                about = f"{name}: {finding.subject}" if self.settings.models else finding.subject
                yield finding._replace(subject=about)

    def _load(self, name: str) -> Iterator[Finding]:
        """Go down the backends as the daemon would, until one loads it."""
        model = self.settings.model_paths[name]
        if not model or can_pull(model):
            why = f"the daemon fetches {model} itself" if model else "none is set"
            yield Finding("model", True, f"not checked: {why}")
            return
        try:
            candidates = find_candidates(Path(model), self.settings.backend)
        except ModelError as error:
            yield failed("files", error)
            return
        if not (groups := self._runnable(candidates)):
            yield self._nothing_runs(candidates)
        for backend, files in groups.items():
            check = partial(checks.loads, files, self.settings, name)
            items = isolated(backend, check, self.settings.worker.load_timeout)
            yield from (item for item in items if isinstance(item, Finding))
            if True in items:
                self._loaded[name] = files
                return

    def _capacity(self) -> list[Finding]:
        """Estimate the capacity on the first source that counts and that works."""
        broken = {finding.subject for finding in self.sections["sources"] if not finding.ok}
        for name, source in self.settings.sources.items():
            if source.counters() and name not in broken and source.model in self._loaded:
                check = partial(checks.capacity, self._loaded[source.model], self.settings, name)
                return isolated(name, check, self.seconds + self.settings.worker.load_timeout)
        return []

    def _runnable(self, candidates: Sequence[Candidate]) -> dict[str, list[Candidate]]:
        """Group the candidates by backend, best first. A pinned backend is always tried."""
        groups: dict[str, list[Candidate]] = {}
        for candidate in candidates:
            name = candidate.backend
            if name == self.settings.backend or not self.backends[name].absent:
                groups.setdefault(name, []).append(candidate)
        return groups

    def _nothing_runs(self, candidates: Sequence[Candidate]) -> Finding:
        needs = ", ".join(dict.fromkeys(candidate.backend for candidate in candidates))
        fix = "add an ONNX file, or an export for this board"
        return Finding("files", False, f"its files need {needs}, which this board lacks", fix)

    def _check(
        self, subject: str, check: Callable[..., Iterator[Finding]], *arguments: object
    ) -> list[Finding]:
        return isolated(subject, partial(check, *arguments), self.seconds, fix="")

    def _add(self, title: str, findings: list[Finding]) -> None:
        self.sections[title] = findings
        self.show(title, findings)
