"""URLs as people type them, and keeping their passwords out of everything that we print."""

import logging
import re
from typing import NamedTuple, Optional
from urllib.parse import quote, unquote

from edge.errors import UserError

HIDDEN = "***"

_SECRET_KEY = r"(?:pass?(?:word|wd|phrase)?|pwd?|psw|token|secret|key|auth|sig(?:nature)?|credential)"
# To the last @, so that a password with an unescaped @, / or # in it is hidden whole.
_IN_AUTHORITY = re.compile(r"(://[^\s:/]*:)\S*@")
_IN_LONE_AUTHORITY = re.compile(r"^(\w+://[^:/]*:).*@", re.DOTALL)
# Query strings, paths such as /user=admin_password=x, and GStreamer properties such as user-pw="x".
_IN_PARAMETER = re.compile(
    "(" + _SECRET_KEY + r"""\s*=\s*)("(?:\\.|[^"\\])*"|'[^']*'|[^\s&]+)""", re.IGNORECASE
)
_HOST_AND_REST = re.compile(r"(\[[0-9a-fA-F:.]+\]|[^\s:/?#@\[\]]*)(?::([0-9]{1,5}))?([/?#].*)?")


def redact(text: str) -> str:
    """`text`, which is a URL, a pipeline or any message, without its passwords."""
    text = _IN_LONE_AUTHORITY.sub(r"\1" + HIDDEN + "@", text)
    return _IN_PARAMETER.sub(r"\1" + HIDDEN, _IN_AUTHORITY.sub(r"\1" + HIDDEN + "@", text))


class RedactingFilter(logging.Filter):
    """The net under messages that quote a library's own words."""

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = " ".join(map(redact, record.getMessage().split(" "))), ()
        return True


def scheme_of(text: str) -> Optional[str]:
    match = re.match(r"([A-Za-z][A-Za-z0-9+]*)://", text)
    return match.group(1).lower() if match else None


class Url(NamedTuple):
    scheme: str
    user: str  # this and the password are decoded, and empty if absent
    password: str
    host: str  # an IPv6 address keeps its brackets
    port: Optional[int]
    rest: str  # the path and the query, as typed

    def text(self, with_login: bool) -> str:
        login = ""
        if with_login and (self.user or self.password):
            login = "{}:{}@".format(quote(self.user, safe=""), quote(self.password, safe=""))
        port = "" if self.port is None else ":{}".format(self.port)
        return "{}://{}{}{}{}".format(self.scheme, login, self.host, port, self.rest)


def parse_url(text: str) -> Url:
    """Unlike urlsplit, this takes a password with an unescaped @, /, ? or #, as cameras' often have."""
    scheme, _, remainder = text.partition("://")
    authority = re.split("[/?#]", remainder)[0]
    login, match = "", _HOST_AND_REST.fullmatch(remainder)
    if not match:
        # The standard reading ends the login inside the authority; failing that, at the last @.
        ends_inside = "@" in authority and not re.match(r"[^?]*@", remainder[len(authority) :])
        end = authority.rfind("@") if ends_inside else remainder.rfind("@")
        login, match = remainder[: max(end, 0)], _HOST_AND_REST.fullmatch(remainder[end + 1 :])
    if not match or int(match.group(2) or 0) > 65535:
        shown = redact(text) if "@" in text else scheme + "://..."  # a login whose @ was left out
        raise UserError("cannot read {}: write it as {}://user:password@host:port/path".format(shown, scheme))
    user, _, password = login.partition(":")
    host, port, rest = match.groups()
    return Url(
        scheme.lower(), unquote(user), unquote(password), host, int(port) if port else None, rest or ""
    )
