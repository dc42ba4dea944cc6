"""Checking that a URL serves a bundle, before any device is sent there."""

import asyncio
import hashlib

from agent.config.urls import Url
from agent.errors import AgentError
from agent.models.download import address_of, get
from agent.system import compat
from agent.system.logs import log

SECONDS = 15


async def check(url: str, size: int, sha256: str, advice: str) -> None:
    """Raise only if the URL is plainly wrong: devices may reach servers that we cannot."""
    import httpx

    address = address_of(url)
    try:
        wrong = await _compare(address, size, sha256)
    except (httpx.HTTPError, httpx.InvalidURL, asyncio.TimeoutError, OSError, ValueError) as error:
        # Only the kind of error is shown, as its text may hold the URL's token.
        answered = isinstance(error, httpx.HTTPStatusError) and error.response.status_code
        cause = answered or type(error).__name__
        log.warning("cannot check the URL from here; going on", server=str(address), cause=cause)
        return
    if wrong:
        raise AgentError(f"the URL on {address} {wrong}; {advice}")


async def _compare(address: Url, size: int, sha256: str) -> str | None:
    async with compat.timeout(SECONDS), get(address) as response:
        if response.status_code in (404, 410):
            return f"has no file (HTTP {response.status_code})"
        response.raise_for_status()
        digest = hashlib.sha256()
        if int(response.headers.get("Content-Length", size)) == size:
            async for block in response.aiter_raw():
                digest.update(block)
                if response.num_bytes_downloaded > size:
                    break
    return None if digest.hexdigest() == sha256 else "serves something other than this bundle"
