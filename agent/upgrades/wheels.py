"""An upgrade's bundle: edge-agent's wheel alone, or a zip of it and the wheels that it needs."""

import contextlib
import email
import platform
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path, PurePosixPath

from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from agent.errors import AgentError
from agent.system import disk
from agent.upgrades import launcher

DISTRIBUTION = "edge-vision-agent"
LAUNCHER = "agent/upgrades/launcher.py"
MAX_FILES = 50_000
MAX_METADATA_BYTES = 1_000_000
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, KeyError, RuntimeError)


class WheelError(AgentError):
    pass


class Wheel:
    """A wheel's headers, and where its files belong. Raises WheelError, or one of DAMAGE."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        names = archive.namelist()
        found = [name for name in names if re.fullmatch(r"[^/]+\.dist-info/WHEEL", name)]
        if len(found) != 1 or len(names) > MAX_FILES:
            raise ValueError(f"a wheel has one .dist-info folder, and up to {MAX_FILES:,} files")
        about = self._headers(found[0].replace("/WHEEL", "/METADATA"))
        self.name = canonicalize_name(about.get("Name", ""), validate=True)
        self.version = Version(about.get("Version", ""))
        self.python = SpecifierSet(about.get("Requires-Python", ""))
        self.requirements = [Requirement(text) for text in about.get_all("Requires-Dist", [])]
        self.tags = {
            tag
            for text in self._headers(found[0]).get_all("Tag", [])
            for tag in tags.parse_tag(text)
        }
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        self.files = {path: entry for entry in entries if (path := self._place(entry.filename))}

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def extract(self, folder: Path) -> None:
        disk.check_space(folder, sum(e.file_size for e in self.files.values()), f"unpacking {self}")
        for path, entry in self.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with self._archive.open(entry) as source, (folder / path).open("wb") as target:
                shutil.copyfileobj(source, target)

    def _headers(self, name: str) -> "email.message.Message":
        with self._archive.open(name) as stream:
            return email.message_from_string(stream.read(MAX_METADATA_BYTES).decode())

    def _place(self, name: str) -> str | None:
        """Return where a file belongs, or None for scripts and headers, which are not used."""
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or "\\" in name or not path.parts:
            raise WheelError(f"{self} has a path that leaves its folder: {name[:200]!r}")
        if not path.parts[0].endswith(".data"):
            return str(path)
        return "/".join(path.parts[2:]) if path.parts[1:2] in [("purelib",), ("platlib",)] else None


def pack(files: Sequence[Path], bundle: Path) -> str:
    """Bundle the wheels, always into the same bytes, and return edge-agent's version."""
    by_name: dict[str, Path] = {}
    with contextlib.ExitStack() as stack:
        wheels = []
        for file in files:
            with _reading(str(file)):
                archive = stack.enter_context(_open(file))
                wheels.append(Wheel(archive))
                if damaged := archive.testzip():
                    raise ValueError(f"{damaged[:200]!r} has the wrong checksum")
            by_name[f"{wheels[-1].name}.whl"] = file
        version = str(_our_wheel(wheels).version)
    if len(files) == 1:
        shutil.copyfile(files[0], bundle)
        return version
    with zipfile.ZipFile(bundle, "w") as outer:
        for name, file in sorted(by_name.items()):
            with file.open("rb") as source, outer.open(zipfile.ZipInfo(name), "w") as target:
                shutil.copyfileobj(source, target)
    return version


def unpack(bundle: Path, folder: Path) -> str:
    """Unpack a bundle that this board can run into a new folder, and return its version."""
    with _checked(bundle) as wheels:
        folder.mkdir()
        for wheel in wheels:
            wheel.extract(folder)
        return str(_our_wheel(wheels).version)


def check(bundle: Path) -> None:
    """Raises WheelError unless this board can run it."""
    with _checked(bundle):
        pass


@contextlib.contextmanager
def _checked(bundle: Path) -> Iterator[list[Wheel]]:
    with _reading("the upgrade"), contextlib.ExitStack() as stack:
        archives = [outer := stack.enter_context(zipfile.ZipFile(bundle))]
        if all(name.endswith(".whl") for name in outer.namelist()):
            streams = [stack.enter_context(outer.open(name)) for name in outer.namelist()]
            archives = [stack.enter_context(zipfile.ZipFile(stream)) for stream in streams]
        wheels = [Wheel(archive) for archive in archives]
        _our_wheel(wheels)
        for wheel in wheels:
            _check_platform(wheel)
            _check_requirements(wheel, {each.name: each.version for each in wheels})
        yield wheels


def _open(file: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except OSError as error:
        raise WheelError(f"cannot read {file}: {error.strerror}") from None


@contextlib.contextmanager
def _reading(subject: str) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise WheelError(f"{subject} is truncated, damaged or no wheel ({error})") from None


def _our_wheel(wheels: Sequence[Wheel]) -> Wheel:
    by_name = {str(wheel.name): wheel for wheel in wheels}
    if len(by_name) < len(wheels):
        raise WheelError("two of the wheels are of the same package; give each package once")
    if not (ours := by_name.get(DISTRIBUTION)):
        found = ", ".join(map(str, wheels)) or "nothing"
        raise WheelError(f"this is not edge-agent, but {found}; give a wheel of {DISTRIBUTION}")
    if LAUNCHER not in ours.files:
        raise WheelError(f"{ours} could not take the next upgrade; send release 0.3 or later")
    return ours


def _check_platform(wheel: Wheel) -> None:
    python = platform.python_version().rstrip("+")
    if wheel.tags.isdisjoint(tags.sys_tags()):
        theirs, ours = min(map(str, wheel.tags), default="none"), next(iter(tags.sys_tags()))
        raise WheelError(f"{wheel} is for another platform, {theirs}; this board is {ours}")
    if not wheel.python.contains(python, prereleases=True):
        raise WheelError(f"{wheel} needs Python {wheel.python}, and this board has {python}")


def _check_requirements(wheel: Wheel, sent: Mapping[str, Version]) -> None:
    """The wheels of an earlier upgrade do not count, since this one replaces them all."""
    for wanted in wheel.requirements:
        if wanted.marker and not wanted.marker.evaluate({"extra": ""}):
            continue
        installed = _installed(wanted.name)
        version = sent.get(canonicalize_name(wanted.name), installed.version if installed else None)
        if version is None and _is_done_without(wanted):
            continue
        if not (version and wanted.specifier.contains(version, prereleases=True)):
            raise WheelError(
                f"{wheel} needs {wanted.name}{wanted.specifier}, and would find "
                f"{version or 'none'}; send a wheel of that with it"
            )


def _is_done_without(wanted: Requirement) -> bool:
    """A board may have a vendor's build under another name, such as onnxruntime-gpu."""
    ours = _installed(DISTRIBUTION)
    return any(Requirement(text) == wanted for text in (ours and ours.requires) or ())


def _installed(name: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name, path=launcher.installed_path())), None)
