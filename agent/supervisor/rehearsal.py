"""A release's part in the rehearsal of an upgrade, while another release serves.

The two take turns at one small copy of the state. Each reads what the other has left there, and
writes it again in its own format. A release that changes a format must therefore write the old one
here and on probation, or it is rejected.
"""

from collections.abc import Iterator
from pathlib import Path

from agent.errors import AgentError
from agent.supervisor.daemon import Daemon
from agent.supervisor.publishing.outbox import Outbox, QueuedMessage
from agent.supervisor.summaries.history import History
from agent.system import disk, records

OUTBOX_BYTES = 1_000_000
HISTORY_SECONDS = 86_400


def complaints(daemon: Daemon, copy: Path) -> Iterator[str]:
    """Yield each reason why this release could not take over.

    The daemon has been made from the real settings, and is never started.
    """
    mistakes = [
        each["message"] for each in daemon.status.problems if each["code"] == "bad_settings"
    ]
    for mistake in (*mistakes, *daemon.left_out):
        yield f"it refuses the settings: {mistake}"
    if not daemon.inbox.takes("agent"):
        yield "it could not take the next upgrade"
    disk.make_folder(copy)
    for keeper in daemon.inbox.records:
        name, shape = keeper.file.relative_to(daemon.state_dir), keeper.shape
        try:
            record = records.read(copy / name, shape) or records.read(keeper.file, shape)
            records.write(copy / name, record or shape())
        except records.DamagedRecordError:
            yield f"it cannot read the format of {name}"
    outbox = Outbox(copy / "outbox.db", OUTBOX_BYTES)
    outbox.add([QueuedMessage("events/rehearsal", b"{}")], {})
    outbox.close()
    if outbox.repairs:
        yield "it cannot read the format of outbox.db"
    try:
        History(copy / "summaries.db").add([], HISTORY_SECONDS, None)
    except AgentError:
        yield "it cannot read the format of summaries.db"
