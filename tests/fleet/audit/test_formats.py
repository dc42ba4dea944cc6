"""What a device and a desk stored of an audit, in format 1, still opens."""

import shutil
from pathlib import Path

from agent.fleet.audit.fetching import Pending
from agent.fleet.audit.folder import Folder, read_json
from agent.fleet.audit.marks import read_marks
from agent.signing.audit_orders import unseal_clip
from agent.supervisor.orders.kinds.audit import AuditRecord
from agent.system import records
from tests.fleet.audit.clips import frames

STORED = Path(__file__).parents[2] / "fixtures" / "audit-1"


def test_an_audit_that_was_under_way_can_be_finished(tmp_path):
    folder = Folder(Path(shutil.copytree(STORED, tmp_path / "audit")))
    pending = read_json(STORED / "pending.json", Pending)
    plan = records.read(STORED / "audits.json", AuditRecord).audits[pending.id]
    assert (plan.recording, plan.recorded) == (pending.recording, 1)
    folder.add(2, *unseal_clip((STORED / "0.sealed").read_bytes(), pending.secret, pending.id, 0))
    first, _, added = folder.read().clips
    assert added == first.model_copy(update={"id": "c03"})
    assert frames(folder.clip_file("c03"))
    assert read_marks(folder).clips["c01"].counts() == {("gate", "in", "red"): 1}
