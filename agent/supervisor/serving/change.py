"""What the two ways to a new model share: an order from afar, and new files on the device."""

from collections.abc import Iterator
from dataclasses import dataclass

from agent.supervisor.serving import actions
from agent.supervisor.serving.inventory import Inventory
from agent.supervisor.serving.lineup import Lineup
from agent.supervisor.serving.release import Release
from agent.supervisor.serving.trial import Trial


@dataclass
class Change:
    """One model on its way in. The fields are filled in this order."""

    id: int
    preparing: bool = False
    release: Release | None = None
    counted: bool = False  # the record has this attempt, in case it takes the board down
    trial: Trial | None = None

    def abandon(self, lineup: Lineup, inventory: Inventory) -> Iterator[actions.Cancel]:
        if self.preparing:
            yield actions.Cancel(self.id)
        if self.trial:
            lineup.trial = None
        inventory.ask_to_prune()


def promote(release: Release, lineup: Lineup, inventory: Inventory) -> None:
    """Make it the one to start with, and keep the one that is likeliest to work as the previous."""
    others = [held for held in inventory.releases if held.stored.key != release.stored.key]
    others.sort(key=lambda held: (not lineup.is_usable(held), held.stored != lineup.last_worked))
    inventory.promote(release, others[0] if others else None)
