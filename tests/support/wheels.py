"""Wheels of edge-agent for upgrades: a good one, and one with each kind of fault.

Unless it is `whole`, a wheel holds only the `agent` package's first file, which finds the other
modules in this checkout. It is then built and unpacked at once, and still runs as a release.
"""

import zipfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

PROJECT = Path(__file__).resolve().parents[2]
NAME = "edge-vision-agent"
# The names that a fault's code may test. The daemon is `serving` once its rehearsal has passed.
PRELUDE = """
import os, sys, time
daemon = sys.argv[1:2] == ["run"]
serving = daemon and "--rehearse" not in sys.argv
worker = sys.argv[-1].isdigit() and len(sys.argv) == 2
"""


class Fault(NamedTuple):
    verdict: str
    reason: str  # a part of what the device says
    code: str = ""  # that runs when the release is imported
    packing: dict = {}  # noqa: RUF012 (arguments for `build`)


# These are sound wheels of a bad release.
BAD_RELEASES = {
    "cannot be imported": Fault(
        "rejected", "it cannot be imported: No module named 'absent'", "import absent"
    ),
    "refuses the settings": Fault(
        "rejected",
        "it refuses the settings: no such key",
        """
if daemon:
    from agent.config.load import LocalSettings
    from agent.errors import SettingsError
    def resolve(*_): raise SettingsError("no such key")
    LocalSettings.resolve = resolve
""",
    ),
    "exits as for wrong settings": Fault(
        "rolled_back", "it exited with status 2", "if serving: os._exit(2)"
    ),
    "crashes": Fault(
        "rolled_back",
        "it crashed with signal 9",
        """
if serving:  # at its first result
    from agent.supervisor.broker.connection import BrokerConnection
    BrokerConnection.send_result = lambda *_, **__: os.kill(os.getpid(), 9)
""",
    ),
    "hangs": Fault("rolled_back", "it hung for", "if serving: time.sleep(1e6)"),
    "cannot reach the broker": Fault(
        "rolled_back",
        "it cannot reach the broker",
        """
if serving:
    import asyncio
    from agent.supervisor.broker.connection import BrokerConnection
    BrokerConnection.run = lambda *_: asyncio.Event().wait()
""",
    ),
    "does not hear the next upgrade": Fault(
        "rolled_back",
        "it could not take the next upgrade",
        """
if serving:
    from agent.supervisor.broker.subscriptions import Subscriptions
    listen = Subscriptions.listen
    Subscriptions.listen = lambda own, topic, to: "/agent/" in topic or listen(own, topic, to)
""",
    ),
    "cannot read the next upgrade": Fault(
        "rolled_back",
        "it could not take the next upgrade",
        """
if serving:
    from agent.upgrades import wheels
    wheels.DISTRIBUTION = "another"
""",
    ),
    "loses a camera": Fault(
        "rolled_back",
        "stayed down",
        """
if worker:
    from agent.vision.sources import open as sources
    def refuse(*_, **__): raise OSError("no such camera")
    sources.open_source = refuse
""",
    ),
    "loses a model": Fault("rolled_back", "the model", "sys.modules['onnxruntime'] = None"),
    "changes a format": Fault(
        "rejected",
        "no way back to the present release, as it cannot read the format of agent.json",
        """
if daemon:
    from agent.system import records
    def write(file, record): file.parent.mkdir(exist_ok=True); file.write_text('{"format": 2}')
    real = records.write
    records.write = lambda file, new: (write if file.name == "agent.json" else real)(file, new)
    if not serving: os.unlink(sys.argv[3] + "/agent.copy")
""",
    ),
}
# These never run.
BAD_WHEELS = {
    "truncated": Fault("rejected", "is truncated", packing={"cut": 30}),
    "for another platform": Fault(
        "rejected", "is for another platform", packing={"tag": "cp311-cp311-win_amd64"}
    ),
    "for another Python": Fault(
        "rejected", "needs Python >=4", packing={"headers": ["Requires-Python: >=4"]}
    ),
    "not edge-agent": Fault("rejected", "this is not edge-agent", packing={"name": "other"}),
    "leaves its folder": Fault(
        "rejected", "has a path that leaves its folder", packing={"files": {"../../out.py": ""}}
    ),
    "lacks a requirement": Fault(
        "rejected", "needs absent>=2", packing={"headers": ["Requires-Dist: absent>=2"]}
    ),
}
FAULTS = BAD_RELEASES | BAD_WHEELS
# The device finds these out only by waiting for `worker.load_timeout`.
SILENT = ("hangs", "cannot reach the broker", "does not hear the next upgrade")


def good(folder, version="0.9.0", *, whole=False, code="", files=(), headers=(), **packing):
    """Returns the file. Give each wheel for one device a version of its own."""
    start = f'__version__ = "{version}"\n'
    if whole:
        found = (PROJECT / top for top in ("agent", "backends", "decoders"))
        paths = [path for top in found for path in top.rglob("*") if path.is_file()]
        content = {
            str(path.relative_to(PROJECT)): path.read_bytes()
            for path in paths
            if "__pycache__" not in path.parts
        }
    else:
        content = {"agent/upgrades/launcher.py": ""}
        start += f"__path__ = [{str(PROJECT / 'agent')!r}]\n"
    content |= {"agent/__init__.py": start + (code and PRELUDE + code), **dict(files)}
    needs = [f"Requires-Dist: {each}" for each in metadata.requires(NAME)]
    return build(folder, version, content, [*headers, *needs], **packing)


def bad(folder, fault, version="0.9.0", **options):
    """`fault` is a key of FAULTS, which also tells what the device is to say."""
    return good(folder, version, code=FAULTS[fault].code, **FAULTS[fault].packing, **options)


def build(folder, version, files, headers=(), name=NAME, tag="py3-none-any", cut=0):
    """A wheel of any package, without its last `cut` bytes."""
    stem = f"{name.replace('-', '_')}-{version}"
    about = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *headers, ""]
    files = files | {
        f"{stem}.dist-info/METADATA": "\n".join(about),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nTag: {tag}\n",
    }
    file = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(file, "w") as archive:
        for path, content in files.items():
            archive.writestr(zipfile.ZipInfo(path), content, zipfile.ZIP_DEFLATED)
    file.write_bytes(file.read_bytes()[: -cut or None])
    return file
