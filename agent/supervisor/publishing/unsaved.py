"""What waits in memory because the outbox does not have it yet."""

from pathlib import Path

from agent.supervisor.publishing.outbox_format import LAST_TO_DROP, QueuedMessage


class Unsaved:
    """It passes from one sender to the next when a reload restarts the daemon's parts."""

    def __init__(self) -> None:
        self.messages: dict[int, QueuedMessage] = {}  # by key, oldest first
        self.held: set[int] = set()  # the keys of those that may be sent only once they are saved
        self.bytes = 0
        self.last_key = 0
        self.dropped = 0  # The file has yet to count these.
        self.states: dict[Path, dict[str, bytes]] = {}  # by the file that did not take them

    def add(self, message: QueuedMessage, hold: bool) -> None:
        self.last_key += 1
        self.messages[self.last_key] = message
        self.bytes += len(message.payload)
        if hold:
            self.held.add(self.last_key)

    def forget(self, key: int) -> None:
        self.held.discard(key)
        if message := self.messages.pop(key, None):
            self.bytes -= len(message.payload)

    def shrink_to(self, size: float) -> None:
        """Drop pictures, then events, then summaries, and of each the oldest first."""
        for key, message in self.messages.items():
            if self.bytes <= size:
                return
            self.messages[key] = shorter = message.without_picture()
            self.bytes -= len(message.payload) - len(shorter.payload)
        for key, _ in sorted(self.messages.items(), key=lambda item: item[1].kind == LAST_TO_DROP):
            if self.bytes <= size:
                return
            self.forget(key)
            self.dropped += 1
