"""Encrypting to one recipient's public key, with HPKE (RFC 9180) in its base mode.

The suite is X25519, HKDF-SHA256 and ChaCha20-Poly1305. It is built from those here, since
`cryptography` has HPKE only from release 47, and 32-bit boards use Debian's older one.
"""

import hashlib
import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from agent.errors import AgentError

KEY_BYTES = 32  # Any such bytes are a secret key.
KEM, SUITE = b"KEM\x00\x20", b"HPKE\x00\x20\x00\x01\x00\x03"


class SealError(AgentError):
    """It was sealed to another key or for another context, or was altered."""


def public_key(secret_key: bytes) -> bytes:
    key = X25519PrivateKey.from_private_bytes(secret_key).public_key()
    return key.public_bytes(Encoding.Raw, PublicFormat.Raw)


def seal(content: bytes, recipient: bytes, context: bytes, seed: bytes | None = None) -> bytes:
    """With a secret `seed`, the same arguments always give the same result."""
    digests = b"".join(hashlib.sha256(part).digest() for part in (content, recipient, context))
    one_time_key = hmac.digest(seed or os.urandom(KEY_BYTES), digests, "sha256")
    sender = public_key(one_time_key)
    try:
        cipher, nonce = _cipher(_agree(one_time_key, recipient), sender + recipient, context)
    except ValueError:
        raise SealError("the key to seal it to is not valid") from None
    return sender + cipher.encrypt(nonce, content, None)


def unseal(sealed: bytes, secret_key: bytes, context: bytes) -> bytes:
    sender, encrypted = sealed[:KEY_BYTES], sealed[KEY_BYTES:]
    try:
        shared = _agree(secret_key, sender)
        cipher, nonce = _cipher(shared, sender + public_key(secret_key), context)
        return cipher.decrypt(nonce, encrypted, None)
    except (InvalidTag, ValueError):
        raise SealError("it was sealed to another key, or was altered") from None


def _agree(secret_key: bytes, other: bytes) -> bytes:
    own = X25519PrivateKey.from_private_bytes(secret_key)
    return own.exchange(X25519PublicKey.from_public_bytes(other))


def _cipher(agreed: bytes, both_keys: bytes, context: bytes) -> tuple[ChaCha20Poly1305, bytes]:
    shared = _expand(KEM, _extract(KEM, b"", b"eae_prk", agreed), b"shared_secret", both_keys, 32)
    schedule = b"\x00" + _extract(SUITE, b"", b"psk_id_hash", b"")
    schedule += _extract(SUITE, b"", b"info_hash", context)
    secret = _extract(SUITE, shared, b"secret", b"")
    key = _expand(SUITE, secret, b"key", schedule, 32)
    return ChaCha20Poly1305(key), _expand(SUITE, secret, b"base_nonce", schedule, 12)


def _extract(suite: bytes, salt: bytes, label: bytes, material: bytes) -> bytes:
    return hmac.digest(salt, b"HPKE-v1" + suite + label + material, "sha256")


def _expand(suite: bytes, key: bytes, label: bytes, info: bytes, length: int) -> bytes:
    """No output is longer than one hash, so HKDF takes a single round."""
    labelled = length.to_bytes(2, "big") + b"HPKE-v1" + suite + label + info
    return hmac.digest(key, labelled + b"\x01", "sha256")[:length]
