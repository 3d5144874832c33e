"""Files on web servers. Each is downloaded whole, before any of it is read."""

import base64
import errno
import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from hashlib import sha256
from http.client import HTTPException
from pathlib import Path
from string import punctuation
from typing import Any, BinaryIO
from urllib import request
from urllib.error import HTTPError
from urllib.parse import parse_qsl, quote, unquote, unquote_to_bytes, urlsplit

from etlrelay.core.describe import is_secret, without_secrets
from etlrelay.storage.places import Draft, Place
from etlrelay.storage.streams import CutShort, in_full, split_name

_TIMEOUT_SECONDS = 60
# What signs a link of AWS, Google or Azure, and so differs each time that one is made.
_is_of_a_signature = re.compile(
    r"x-(amz|goog)-.*|signature|expires|policy|key-pair-id|googleaccessid|sig|s[etpvr]|spr", re.I
).fullmatch
_is_a_page = re.compile(
    rb"(\xef\xbb\xbf)?(\s|<!--.*?-->|<\?xml.*?>)*+<(!doctype\s+html|html|head>)", re.I | re.S
).match


class WebFile(Place):
    """Neither its `name` nor its `address` has the URL's user, password or query."""

    def __init__(self, url: str) -> None:
        try:
            self._url = parts = urlsplit(url)
            is_valid = parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError(
                "FileSource was given a URL with no valid host and port. In a password, write a "
                "mark such as / or # as urllib.parse.quote(password, safe='') does."
            )
        self.name = without_secrets(re.split("[?#]", url)[0])
        self._copy: Path | None = None

    @property
    def identity(self) -> object:
        return self._url

    @cached_property
    def address(self) -> str:
        """A digest stands for what in the query may choose the file."""
        query = parse_qsl(self._url.query, keep_blank_values=True)
        chosen = sorted(p for p in query if not (is_secret(p[0]) or _is_of_a_signature(p[0])))
        if not chosen and "@" not in self._url.path:
            return self.name
        return f"{self.name}#{sha256(ascii((self._url.path, chosen)).encode()).hexdigest()[:12]}"

    def keep_in(self, folder: Path) -> None:
        """Download it now, and from then on give those same bytes."""
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as copy:
            self._download(copy)
        self._copy = Path(copy.name)

    def version(self) -> str:
        checksum = 0
        with self.open() as file:
            while block := file.read(1 << 18):
                checksum = zlib.crc32(block, checksum)
            return f"{file.tell()}:{checksum:08x}"

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with tempfile.TemporaryFile() if self._copy is None else self._copy.open("rb") as file:
            if self._copy is None:
                self._download(file)
                file.seek(0)
            yield file

    def draft(self) -> Draft:
        raise OSError(f"{self.name} cannot be written")

    def _download(self, file: Any) -> None:
        # The library's errors are not chained, since they may show the whole URL.
        try:
            with _opener().open(self._request(), timeout=_TIMEOUT_SECONDS) as response:
                failure = self._save(response, file)
        except HTTPError as error:
            error.close()
            failure = self._refusal(error.code)
        except CutShort as error:
            failure = error
        except (OSError, HTTPException, ValueError, EOFError, zlib.error) as error:
            cause = getattr(error, "reason", error)
            if getattr(cause, "errno", None) == errno.ENOSPC:
                raise
            reason = str(cause) if isinstance(cause, OSError) else type(error).__name__
            failure = ConnectionError(f"{self.name}: the download failed ({reason}). Run again.")
        if failure is not None:
            raise failure

    def _request(self) -> request.Request:
        url = self._url
        bare = url._replace(netloc=url.netloc.rpartition("@")[2], fragment="").geturl()
        asked = request.Request(quote(bare, safe=punctuation), headers={"User-Agent": "etlrelay"})
        if url.username is not None:
            login = base64.b64encode(unquote_to_bytes(f"{url.username}:{url.password or ''}"))
            asked.add_unredirected_header("Authorization", f"Basic {login.decode()}")
        return asked

    def _save(self, response: Any, file: Any) -> Exception | None:
        if response.status != 200:
            return self._refusal(response.status)
        _, suffix, codec = split_name(unquote(self.name))
        body: Any = in_full(response, self.name)
        # A store may say this of a .gz file too, which is then compressed only once.
        if response.headers.get("Content-Encoding") == "gzip" and codec is None:
            body = gzip.GzipFile(fileobj=body)
        if not suffix.startswith(".htm") and _is_a_page(body.peek(1024)):
            return ValueError(
                f"{self.name}: the server sent a web page in place of the file, as it may to ask "
                "for a login. Give the link that downloads the file. To read the page itself, "
                "pass urlopen(url)."
            )
        shutil.copyfileobj(body, file, 1 << 20)
        return None

    def _refusal(self, status: int) -> OSError:
        kind = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
        fix = "Run again later." if status >= 500 or status in (202, 429) else "Check the URL."
        return kind.get(status, OSError)(f"{self.name}: the server answered {status}. {fix}")


class _Redirects(request.HTTPRedirectHandler):
    """The login goes along only within one scheme, host and port."""

    def redirect_request(self, req: request.Request, *details: Any) -> Any:
        new, login = super().redirect_request(req, *details), req.get_header("Authorization")
        if new is not None and login and (new.type, new.host) == (req.type, req.host):
            new.add_unredirected_header("Authorization", login)
        return new


def _opener() -> request.OpenerDirector:
    """For HTTP alone, wherever a redirect may point."""
    opener = request.OpenerDirector()
    for kind in (
        *(request.ProxyHandler, request.HTTPHandler, request.HTTPSHandler, request.UnknownHandler),
        *(_Redirects, request.HTTPDefaultErrorHandler, request.HTTPErrorProcessor),
    ):
        opener.add_handler(kind())
    return opener
