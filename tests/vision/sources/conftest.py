"""A SourceManager whose frames and states the tests can inspect."""

import threading

import pytest

from agent.config.sources import Source
from agent.vision.sources.manager import SourceManager
from tests.support.cameras import HttpCamera, numbered, write_video
from tests.support.waiting import PATIENCE, wait_for


class Watched:
    def __init__(self, sources, **options):
        self.reports = {name: [] for name in sources}
        self.states = next(iter(self.reports.values()))  # of the first source
        self.frames = []
        self.manager = SourceManager(
            sources, lambda name, state: self.reports[name].append(state), **options
        )

    def take(self, count):
        return [self.manager.take() for _ in range(count)]

    def drain(self):
        return list(iter(self.manager.take, None))

    def keep_taking(self):
        """Fill `frames` in the background."""

        def take():
            while frame := self.manager.take():
                self.frames.append(frame)

        threading.Thread(target=take, daemon=True).start()
        return self

    def wait_frames(self, count=1, timeout=PATIENCE):
        """The last of `count` further frames."""
        wanted = len(self.frames) + count
        wait_for(lambda: len(self.frames) >= wanted, timeout, lambda: self.states)
        return self.frames[wanted - 1]

    def wait_state(self, state, problem=None, timeout=PATIENCE):
        def latest():
            return [s for s in self.states[-1:] if (s.state, s.problem) == (state, problem)]

        return wait_for(latest, timeout, lambda: self.states)[0]

    def wait_down(self, timeout=PATIENCE):
        return self.wait_state("down", "source_down", timeout).message

    def history(self):
        return [state.problem or state.state for state in self.states]


@pytest.fixture
def watch():
    """watch(url, **settings) reads one source, named `cam`; watch({name: Source}) reads many."""
    opened = []

    def start(url, resume=None, retry=True, certificates=None, **settings):
        sources = url if isinstance(url, dict) else {"cam": Source(url=str(url), **settings)}
        resume = {"cam": resume} if resume else {}
        opened.append(Watched(sources, resume=resume, retry=retry, certificates=certificates))
        return opened[-1]

    yield start
    for watched in opened:
        watched.manager.close()


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Frames numbered 0 to 29, 10 a second, with B-frames."""
    path = tmp_path_factory.mktemp("clip") / "clip.mp4"
    return write_video(path, [numbered(n) for n in range(30)], sc_threshold="0")


@pytest.fixture
def web():
    with HttpCamera() as camera:
        yield camera.start()
