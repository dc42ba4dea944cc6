"""Answering an HTTP camera's request for a password: basic, or digest (RFC 7616).

urllib lacks SHA-256 before Python 3.14, and `requests` would cost the worker 5 MB.
"""

import base64
import hashlib
import re
import secrets
from collections.abc import Iterable

_HASHES = {"MD5": "md5", "SHA-256": "sha256", "SHA-512-256": "sha512_256"}
_FIELD = re.compile(r'([\w-]{1,32}) ?= ?(?:"((?:[^"\\]|\\.)*)"|([^\s,]*))')


class Login:
    """Remembers the challenge, so that each further snapshot takes one request and not two."""

    def __init__(self, username: str, password: str) -> None:
        self._username, self._password = username, password
        self._basic = False
        self._digest: dict[str, str] | None = None
        self._count = 0

    def accept(self, challenges: Iterable[str]) -> bool:
        """Take a 401's WWW-Authenticate headers. Returns whether one of them can be answered."""
        self._basic, self._digest, self._count = False, None, 0
        for challenge in challenges:
            self._basic |= bool(re.search(r"(?i)(^|, ?)basic\b", challenge))
            for offer in re.split(r"(?i)(?:^|, ?)digest ", challenge)[1:]:
                found = reversed(_FIELD.findall(offer))  # later ones are another scheme's
                fields = {key.lower(): quoted or bare for key, quoted, bare in found}
                if "nonce" in fields and _hash_name(fields):
                    self._digest = self._digest or fields
        return self._basic or self._digest is not None

    def headers(self, path: str) -> dict[str, bytes]:
        if self._digest:
            return {"Authorization": self._answer(self._digest, path).encode("latin-1")}
        if self._basic:
            secret = f"{self._username}:{self._password}".encode()
            return {"Authorization": b"Basic " + base64.b64encode(secret)}
        return {}

    def _answer(self, fields: dict[str, str], path: str) -> str:
        def digest(*parts: str) -> str:
            text = ":".join(parts).encode("latin-1")
            return hashlib.new(_hash_name(fields), text, usedforsecurity=False).hexdigest()

        # Headers are read as Latin-1, which keeps the camera's bytes; ours join them as UTF-8.
        user, password = (s.encode().decode("latin-1") for s in (self._username, self._password))
        realm, nonce = fields.get("realm", ""), fields["nonce"]
        self._count += 1
        count, cnonce = f"{self._count:08x}", secrets.token_hex(8)
        secret = digest(user, re.sub(r"\\(.)", r"\1", realm), password)
        if fields.get("algorithm", "").upper().endswith("-SESS"):
            secret = digest(secret, nonce, cnonce)
        user = re.sub(r'(["\\])', r"\\\1", user)
        answer = f'Digest username="{user}", realm="{realm}", nonce="{nonce}", uri="{path}"'
        if "qop" in fields:
            response = digest(secret, nonce, count, cnonce, "auth", digest("GET", path))
            answer += f', qop=auth, nc={count}, cnonce="{cnonce}"'
        else:
            response = digest(secret, nonce, digest("GET", path))
        if "algorithm" in fields:
            answer += f", algorithm={fields['algorithm']}"
        if "opaque" in fields:
            answer += f', opaque="{fields["opaque"]}"'
        return f'{answer}, response="{response}"'


def _hash_name(fields: dict[str, str]) -> str:
    return _HASHES.get(fields.get("algorithm", "MD5").upper().removesuffix("-SESS"), "")
