"""An operator who can write any order and any bundle, right or wrong."""

import hashlib
import io
import itertools
import tarfile
import time

from agent.models import bundle
from agent.protocol.topics import CHUNK_BYTES, chunk_topic, model_levels
from agent.signing import orders
from agent.signing.minisign import SecretKey
from tests.support.models import colour_detector

SERIALS = itertools.count(time.time_ns() // 1_000_000 - 100_000)
VERDICTS = ("active", "rejected", "rolled_back")


class Operator:
    def __init__(self, daemon, probation=0, **updates):
        self.daemon, self.folder = daemon, daemon.folder
        self.model = "default"  # the one that the orders are for
        self.key, self.key_file = SecretKey.generate(), self.folder / "k.key"
        self.key.write(self.key_file)
        self.key.public.write(self.folder / "k.pub")
        daemon.configure(updates={"trusted_keys": ["k.pub"], "probation": probation, **updates})

    @property
    def state_topic(self):
        return f"{model_levels(self.model)}/state"

    def pack(self, name, extra=None, **model):
        """A bundle of the colour detector. `extra` adds or replaces files, by name."""
        folder, archive = self.folder / name, self.folder / f"{name}.tar.gz"
        colour_detector(folder / "model.onnx", **model)
        for file, content in (extra or {}).items():
            (folder / file).write_bytes(content)
        bundle.pack(bundle.gather(folder), archive, name)
        return archive.read_bytes()

    def stock(self, content, numbers=None):
        sha256 = hashlib.sha256(content).hexdigest()
        for number in range(-(-len(content) // CHUNK_BYTES)) if numbers is None else numbers:
            chunk = content[number * CHUNK_BYTES :][:CHUNK_BYTES]
            topic = chunk_topic("edge", sha256, number, named=self.model != "default")
            self.daemon.heard.publish(topic, chunk, retain=True)

    def write(self, content=None, action="install", version="2", bundle=None, **fields):
        """An order. `bundle` overrides what it says of the content."""
        if content is not None:
            facts = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
            fields["bundle"] = orders.BundleRef(
                name="new", version=version, **facts | (bundle or {})
            )
        target = {"prefix": "edge", "device": self.daemon.name, "serial": next(SERIALS)}
        target |= {} if self.model == "default" else {"model": self.model}
        return orders.Order(action=action, **target | fields)

    def post(self, payload):
        self.daemon.heard.publish(
            self.daemon.topic(model_levels(self.model), "desired"), payload, retain=True
        )

    def send(self, *arguments, key=None, **fields):
        written = self.write(*arguments, **fields)
        self.post(orders.sign(written, key or self.key))
        return written

    def reached(self, sent, *states, **options):
        return self.daemon.wait(
            self.state_topic,
            lambda s: s["serial"] == sent.serial and s["state"] in states,
            **options,
        )

    def verdict(self, sent, **options):
        return self.reached(sent, *VERDICTS, **options)

    def install(self, content, **fields):
        self.stock(content)
        return self.verdict(self.send(content, **fields))

    def await_comparison(self):
        """A model that came before any frames were kept is compared after its verdict."""
        self.daemon.now(self.state_topic, lambda state: "comparing" not in state)

    def refusal(self, payload):
        self.post(payload)
        digest = hashlib.sha256(payload).hexdigest()
        return self.daemon.wait(
            self.state_topic, lambda s: s.get("refused", {}).get("digest") == digest
        )


def archive_of(*entries):
    """A tar.gz of (name, attributes) headers, with no content."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for name, attributes in entries:
            entry = tarfile.TarInfo(name)
            for key, value in attributes.items():
                setattr(entry, key, value)
            tar.fileobj.write(entry.tobuf())
    return content.getvalue()


def files_under(folder):
    return {
        file: (file.stat().st_size, file.stat().st_mtime_ns)
        for file in [folder, *folder.rglob("*")]
    }
