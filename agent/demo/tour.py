"""The demo itself: a broker, the real daemon, the dashboard, a subscriber and three orders."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from agent.config.broker import Mqtt
from agent.demo import DETECTOR, film_the_street
from agent.demo.broker import embedded_broker
from agent.demo.viewer import Viewer
from agent.errors import AgentError
from agent.fleet import dashboard
from agent.protocol import mqtt
from agent.signing.minisign import SecretKey
from agent.system import child_process
from agent.system.tasks import first_of

VEHICLES = ["car", "bus"]
RULES = {
    "lines": {
        "middle": {"points": [[0.5, 0], [0.5, 1]], "classes": VEHICLES, "entrance": "in"},
        "west": {"points": [[0.15, 0.5], [0.15, 0.7]], "classes": VEHICLES},
        "east": {"points": [[0.85, 0.5], [0.85, 0.7]], "classes": VEHICLES},
    },
    "routes": {"eastbound": {"from": "west", "to": "east", "metres": 36}},
}
MOVE = "sources.camera.lines.middle.points=[[0.6,0],[0.6,1]]"
PAUSE_SECONDS = 2
OWN_MODEL_SECONDS = 10


class Tour:
    def __init__(self, folder: Path, show: Callable[[str], None], waits: bool = False) -> None:
        """With `waits`, the tour ends by printing the dashboard's address, and then stays quiet."""
        self.viewer = Viewer(show)
        self._folder, self._show, self._waits = folder, show, waits
        self._config = folder / "settings.yaml"
        self._key = SecretKey.generate()

    async def run(self, source: str | None, model: str | None, seconds: float | None) -> None:
        """Run the demo until the time is up or a signal comes."""
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with embedded_broker() as url:
            link = Mqtt(url=url, protocol="3.1.1")
            self._write_settings(url, source or str(film_the_street(self._folder)), model)
            flags = ["--config", str(self._config), "--key", str(self._folder / "owner.key")]
            page = dashboard.serve(link, signer=dashboard.Signer(self._key), flags=flags)
            async with mqtt.connect(link) as client, page as address:
                self._show(f"Broker:    {url}\nDashboard: {address}\n")
                client.deliver_to(self.viewer.hear)
                await client.subscribe(["edge/demo/#"], qos=1)
                async with self._command("run", log="daemon.log") as daemon:
                    jobs = [stop.wait(), self._fail_if_it_exits(daemon), self._wait_out(seconds)]
                    await first_of(*jobs, self._present(address, is_own_model=bool(model)))

    def _write_settings(self, broker: str, source: str, model: str | None) -> None:
        for name, key in {"owner": self._key, "stranger": SecretKey.generate()}.items():
            key.write(self._folder / f"{name}.key")
            key.public.write(self._folder / f"{name}.pub")
        camera: dict[str, Any] = {"url": source, "loop": True, "snapshots": "request"}
        settings = {
            "device_id": "demo",
            "site": {"name": "High Street", "empty_at": time.strftime("%H:%M")},
            "state_dir": "state",
            "mqtt": {"url": broker, "protocol": "3.1.1"},
            "model": model or str(DETECTOR),
            "sources": {"camera": camera if model else camera | RULES},
            "telemetry": {"interval": 5},
            "updates": {"trusted_keys": ["owner.pub"], "probation": 1, "settings": True},
            "summaries": {"every": 10},
        }
        self._config.touch(0o600)  # a source's URL may hold a password
        self._config.write_text(json.dumps(settings, ensure_ascii=False), "utf-8")

    async def _wait_out(self, seconds: float | None) -> None:
        await self.viewer.started.wait()
        await (asyncio.Future() if seconds is None else asyncio.sleep(seconds))

    async def _fail_if_it_exits(self, daemon: asyncio.subprocess.Process) -> None:
        await daemon.wait()
        last_line = (self._folder / "daemon.log").read_text().strip().rpartition("\n")[2]
        raise AgentError(f"the daemon stopped: {last_line.removeprefix('edge-agent: ')}")

    async def _present(self, address: str, is_own_model: bool) -> None:
        await self.viewer.started.wait()
        await (asyncio.sleep(OWN_MODEL_SECONDS) if is_own_model else self._show_changes())
        if not is_own_model:
            self._show("\nThe line is a site's entrance. Asking how many are inside.\n")
            async with self._command("occupancy") as command:
                await command.wait()
            self._show((self._folder / "command.log").read_text())
        if self._waits:
            self.viewer.fall_quiet(
                "\nThe demo runs until you press Ctrl-C. Open the device, and draw a line of your "
                f"own.\nDashboard: {address}"
            )
        await asyncio.Future()

    async def _show_changes(self) -> None:
        deploy = ["deploy", str(DETECTOR), "--version"]
        for story, words, key in [
            ("Moving the line from afar.", ["config", "set", MOVE], "owner"),
            ("Deploying version 2, signed by the key that it trusts.", [*deploy, "2"], "owner"),
            ("Deploying version 3, signed by a stranger.", [*deploy, "3"], "stranger"),
        ]:
            await asyncio.sleep(PAUSE_SECONDS)
            self._show(f"\n{story}\n")
            signed = ["--device", "demo", "--key", str(self._folder / f"{key}.key")]
            async with self._command(*words, *signed) as command:
                await command.wait()

    @contextlib.asynccontextmanager
    async def _command(
        self, *words: str, log: str = "command.log"
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """Run `edge-agent` with the demo's settings, and none of the user's own."""
        with (self._folder / log).open("w") as file:
            process = await asyncio.create_subprocess_exec(
                *child_process.command("agent.cli", *words, "--config", str(self._config)),
                env={k: v for k, v in os.environ.items() if not k.startswith("EDGE_AGENT_")},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.terminate()
            await process.wait()
