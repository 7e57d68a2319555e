"""Keeps secrets out of everything that is stored or printed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

BLANK = "***"
_SHORTEST_SECRET = 4  # blanking every "a" or "1" would garble a message

_SECRET_NAME = r"(?:password|passwd|pwd|secret|token|credential|signature|sig\b|sas\b|key)"
_SECRET_VALUE = r"""(?:\{[^}]*\}|'[^']*'|"[^"]*"|[^&;\s'"]+)"""
# In each of these, the first group stays and the rest of the match is blanked.
_CREDENTIALS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(://?)[^/\s:@]*:\S*(?=@)",  # one slash is left of a URI that was taken for a path
        r"(jdbc:oracle:thin:)[^\s@]+(?=@)",
        r"(https?://)[^/\s:@]+(?=@)",  # elsewhere a lone name is a container or user
        rf"([?&;][\w.-]{{0,60}}{_SECRET_NAME}[\w.-]{{0,60}}=){_SECRET_VALUE}",
        rf"""((?<!/)(?:password|passwd|pwd)['"]?[:=] *){_SECRET_VALUE}""",
        rf"""((?<!/)(?:secret|token|api_?key)(?:": *|[:=])){_SECRET_VALUE}""",
    )
]
_PUBLIC_OPTIONS = re.compile(
    r"sep|delimiter|quote|escape|comment|header|encoding|charset|decimal|mode|multiline|linesep"
    r"|(null|nan|empty)value|(date|timestamp|timestampntz)format|timezone|(merge|infer)schema"
    r"|pathglobfilter|recursivefilelookup|modified(before|after)|(version|timestamp)asof"
    r"|driver|partitioncolumn|(lower|upper)bound|numpartitions|fetchsize",
    re.IGNORECASE,
)
_TABLE_NAME = re.compile(r'[\w.`"\[\]-]+')
_SQL_PARTS = re.compile(
    r"""
      (?P<name>`[^`]*`)
    | \br'[^']*' | \br"[^"]*"                    # raw text, in which a backslash escapes nothing
    | '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*"
    | \$(?P<tag>\w*)\$.*?\$(?P=tag)\$            # text as PostgreSQL and Snowflake quote it
    | --[^\n]* | /\*.*\*/                        # to the last end, since comments can be nested
    | (?<![\w.])\d{5,}                           # a number long enough to be a code or an id
    | (?P<unclosed>['"])
    """,
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Blank `secrets`, and the credentials of any URI or connection string, in `text`."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", BLANK, text, flags=re.IGNORECASE)
    for pattern in _CREDENTIALS:
        text = pattern.sub(rf"\1{BLANK}", text)
    return text


def is_secret_name(name: str) -> bool:
    """Tell whether an argument's name suggests a credential."""
    return re.search(_SECRET_NAME, name, re.IGNORECASE) is not None


def is_public_option(name: str, value: object) -> bool:
    """Tell whether a reader option is known to hold no secret. Connectors name theirs freely."""
    if name.lower() == "dbtable":  # which may also be a subquery
        return _TABLE_NAME.fullmatch(str(value)) is not None
    return _PUBLIC_OPTIONS.fullmatch(name) is not None


def redact_sql(sql: str) -> str:
    """Blank the quoted text, the comments and the long numbers of a Spark SQL expression."""
    for start, end in reversed(_literal_spans(sql)):
        sql = sql[:start] + BLANK + sql[end:]
    return sql


def reader_secrets(options: Mapping[str, object], where: str | None) -> list[str]:
    """List the values in a data source's options and condition that no message may show."""
    private = {key: str(v) for key, v in options.items() if not is_public_option(key, v)}
    secrets = [value for value in private.values() if value.lower() not in ("true", "false")]
    statements = [v for key, v in private.items() if re.search("(?i)query|dbtable|statement", key)]
    for sql in [*statements, where or ""]:
        for start, end in _literal_spans(sql):
            # An error may quote a literal with other escapes, so each of its words counts too.
            literal = sql[start:end]
            secrets += [literal.strip("'\"$-/* "), *re.split(r"\\[nrt]|\W", literal)]
    return [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]


def _literal_spans(sql: str) -> list[tuple[int, int]]:
    parts = [part for part in _SQL_PARTS.finditer(sql) if not part["name"]]
    if any(part["unclosed"] for part in parts):  # then nothing tells inside from outside
        return [(parts[0].start(), len(sql))]
    return [part.span() for part in parts]
