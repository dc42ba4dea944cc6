"""What Python 3.10 (JetPack 6) lacks."""

import sys

if sys.version_info >= (3, 11):
    from asyncio import timeout
else:
    from async_timeout import timeout  # which raises asyncio.TimeoutError, as we expect

__all__ = ["timeout"]
