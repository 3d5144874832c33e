"""Records from web services."""

from etlrelay.ext import needs_extra

with needs_extra("http"):
    import httpx  # noqa: F401
