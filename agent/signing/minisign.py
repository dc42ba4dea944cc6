"""Keys and signatures in minisign's formats, so that its own tool can make and check them."""

import base64
import hashlib
import os
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from agent.config.textfiles import TextFileError, read_text
from agent.errors import AgentError, SettingsError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

UNTRUSTED, TRUSTED = "untrusted comment: ", "trusted comment: "
ED25519, PREHASHED, SCRYPT, NO_PASSWORD, BLAKE2 = b"Ed", b"ED", b"Sc", b"\0\0", b"B2"
PUBLIC = struct.Struct("<2s8s32s")  # algorithm, key number, key
SECRET = struct.Struct("<2s2s2s32sQQ104s")  # three algorithms, salt, cost, the sealed part
SEALED = struct.Struct("<8s32s32s32s")  # key number, seed, public key, checksum
SIGNATURE = struct.Struct("<2s8s64s")  # algorithm, key number, signature
PASSWORD_COST = (1 << 25, 1 << 30)  # minisign's own: scrypt's operations, and bytes of memory


class SignatureError(AgentError):
    """The text says what is wrong with the signature."""


@dataclass(frozen=True)
class PublicKey:
    number: bytes
    point: bytes

    @property
    def id(self) -> str:
        return _key_id(self.number)

    @property
    def text(self) -> str:
        """The key as Base64, which is the second line of its .pub file."""
        return base64.b64encode(PUBLIC.pack(ED25519, self.number, self.point)).decode()

    @classmethod
    def read(cls, path: Path) -> "PublicKey":
        return cls.parse(_read_key(path), str(path))

    @classmethod
    def parse(cls, text: str, source: str) -> "PublicKey":
        content = _decode(text)
        if len(content) == SECRET.size:
            raise SettingsError(f"{source} is a secret key; devices get only the .pub file")
        if len(content) != PUBLIC.size or not content.startswith(ED25519):
            raise SettingsError(f"{source} is no public key; `edge-agent model keygen` makes one")
        return cls(*PUBLIC.unpack(content)[1:])

    def write(self, path: Path) -> None:
        _write_key(path, f"minisign public key {self.id}", _decode(self.text), 0o644)

    def has_signed(self, data: bytes, signature: bytes) -> bool:
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        try:
            Ed25519PublicKey.from_public_bytes(self.point).verify(signature, data)
        except InvalidSignature:
            return False
        return True


@dataclass(frozen=True)
class SecretKey:
    public: PublicKey
    seed: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> "SecretKey":
        seed = os.urandom(32)
        return cls(PublicKey(os.urandom(8), _point(seed)), seed)

    @classmethod
    def read(cls, path: Path, ask_password: Callable[[], str]) -> "SecretKey":
        """`ask_password` is called only if the key has one."""
        content = _decode(_read_key(path))
        if len(content) == PUBLIC.size:
            raise SettingsError(f"{path} is a public key; signing takes the .key file")
        if len(content) != SECRET.size or not content.startswith(ED25519):
            raise SettingsError(f"{path} is no secret key; `edge-agent model keygen` makes one")
        _, cipher, _, salt, operations, memory, sealed = SECRET.unpack(content)
        if cipher == SCRYPT:
            if operations > PASSWORD_COST[0] or memory > PASSWORD_COST[1]:
                raise SettingsError(f"{path} is damaged; restore it from a backup")
            sealed = _toggle_seal(sealed, ask_password(), salt, operations, memory)
        number, seed, point, checksum = SEALED.unpack(sealed)
        key = cls(PublicKey(number, point), seed)
        if cipher == SCRYPT and checksum != key._checksum():  # with no password it may be zeros
            raise SettingsError(f"wrong password for {path}")
        if point != _point(seed):
            raise SettingsError(f"{path} is damaged; restore it from a backup")
        return key

    def write(self, path: Path, password: str = "") -> None:
        sealed = SEALED.pack(self.public.number, self.seed, self.public.point, self._checksum())
        cipher, salt, cost = NO_PASSWORD, bytes(32), (0, 0)
        if password:
            cipher, salt, cost = SCRYPT, os.urandom(32), PASSWORD_COST
            sealed = _toggle_seal(sealed, password, salt, *cost)
        content = SECRET.pack(ED25519, cipher, BLAKE2, salt, *cost, sealed)
        _write_key(path, f"minisign secret key {self.public.id}", content, 0o600)

    def _checksum(self) -> bytes:
        covered = ED25519 + self.public.number + self.seed + self.public.point
        return hashlib.blake2b(covered, digest_size=32).digest()


def sign(data: bytes, key: SecretKey, comment: str) -> str:
    """Return the text of a `.minisig` file. The one-line comment is signed too."""
    signer = _signer(key.seed)
    signature = signer.sign(hashlib.blake2b(data).digest())
    lines = [
        f"{UNTRUSTED}signature from edge-agent",
        base64.b64encode(SIGNATURE.pack(PREHASHED, key.public.number, signature)).decode(),
        f"{TRUSTED}{comment}",
        base64.b64encode(signer.sign(signature + comment.encode())).decode(),
    ]
    return "\n".join([*lines, ""])


def verify(data: bytes, minisig: str, keys: Sequence[PublicKey]) -> PublicKey:
    """Return the one of `keys` that signed `data`."""
    lines = minisig.strip().replace("\r\n", "\n").split("\n")
    if len(lines) != 4 or len(_decode(lines[1])) != SIGNATURE.size:
        raise SignatureError("the signature is not the text of a .minisig file")
    algorithm, number, signature = SIGNATURE.unpack(_decode(lines[1]))
    if algorithm != PREHASHED:
        raise SignatureError("the signature is in minisign's legacy format; sign without -l")
    key = next((key for key in keys if key.number == number), None)
    if key is None:
        trusted = ", ".join(key.id for key in keys) or "none"
        raise SignatureError(f"signed by the unknown key {_key_id(number)}; trusted: {trusted}")
    comment = lines[2].removeprefix(TRUSTED).encode(errors="replace")
    if not (
        key.has_signed(hashlib.blake2b(data).digest(), signature)
        and key.has_signed(signature + comment, _decode(lines[3]))
    ):
        raise SignatureError("the signature does not match: it was altered after signing")
    return key


def _key_id(number: bytes) -> str:
    return number[::-1].hex().upper()


def _signer(seed: bytes) -> "Ed25519PrivateKey":
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    return Ed25519PrivateKey.from_private_bytes(seed)


def _point(seed: bytes) -> bytes:
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    return _signer(seed).public_key().public_bytes(Encoding.Raw, PublicFormat.Raw)


def _toggle_seal(sealed: bytes, password: str, salt: bytes, operations: int, memory: int) -> bytes:
    """XOR with scrypt's output, whose N and p follow from the two limits as in libsodium."""
    operations, r = max(operations, 32_768), 8
    tight = operations < memory // 32
    most = operations // (4 * r) if tight else memory // (128 * r)
    n = 1 << max(1, most.bit_length() - 1)
    p = 1 if tight else max(1, operations // (4 * n * r))
    secret = os.fsencode(password)
    try:
        pad = hashlib.scrypt(secret, salt=salt, n=n, r=r, p=p, maxmem=2**31 - 1, dklen=len(sealed))
    except (ValueError, MemoryError):
        raise AgentError("a key with a password takes 1 GB of free memory to open") from None
    return bytes(a ^ b for a, b in zip(sealed, pad, strict=True))


def _decode(line: str) -> bytes:
    try:
        return base64.b64decode(line.strip(), validate=True)
    except ValueError:
        return b""


def _read_key(path: Path) -> str:
    """The comment above the key may be missing, as when the key was pasted."""
    try:
        return read_text(path).strip().rpartition("\n")[2]
    except TextFileError as error:
        raise SettingsError(str(error)) from None


def _write_key(path: Path, comment: str, content: bytes, mode: int) -> None:
    try:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as stream:
            stream.write(f"{UNTRUSTED}{comment}\n{base64.b64encode(content).decode()}\n")
            stream.flush()
            os.fsync(stream.fileno())
    except FileExistsError:
        raise AgentError(f"{path} exists, and a key is never overwritten") from None
    except OSError as error:
        raise AgentError(f"{path}: {error.strerror}") from error
