"""Taking passwords and signatures out of the URLs in a text."""

import re

# In other schemes a name before "@" may be a container's, and "?" is part of a key.
_USER = re.compile(r"(?:(?<=http://)|(?<=https://)|(?<=://)(?=[^/?\s@]*:))[^/?\s]*@", re.IGNORECASE)
_QUERY = re.compile(
    r"""(?P<path> https?:// (?:(?!://)[^?\n])*+ )  # It may have spaces,
    (?P<query> \? (?: (?:[^&\s]*+|(?:(?!://)[^&\n])*+) &(?=[\w%.-]++=) )*+  # and so may these,
    (?: [!\#-~]* (?<![':,.)]) )? )  # but the last parameter ends where prose could go on.""",
    re.IGNORECASE | re.VERBOSE,
)
_SECRET = re.compile(
    r"signature|token|secret|passw|credential|hmac|access(id|key)|key$|^x-(amz|goog|oss)-"
    r"|(?<![a-z])(sig|key|pass|pwd|auth(orization)?|expir(es?|y)|policy)(?![a-z])"
    r"|^(s[eiprstv]|s[ipr][prt]|sk\w{1,3})$",  # Those of Azure.
    re.IGNORECASE,
)
_FILE = re.compile(r"/.*\.(?!php|asp|jsp|cgi|htm)\w{2,7}", re.IGNORECASE)
_IDENTIFIERS = ("id", "v", "versionId")
_SHORTEST_SECRET = 8


def redacted(text: str) -> str:
    """What says which file is meant, such as `?v=…` or `?versionId=…`, is kept."""
    return _QUERY.sub(_without_secrets, _USER.sub("", text)) if "://" in text else text


def _without_secrets(url: re.Match[str]) -> str:
    path = url["path"]
    # A file's path says which it is, so any long value beside it may be a signature.
    names_file = path.count("/") > 2 and _FILE.fullmatch(path, path.rfind("/"))

    def is_kept(parameter: str) -> bool:
        name, _, value = parameter[1:].partition("=")
        is_long = len(value or name) >= _SHORTEST_SECRET and name not in _IDENTIFIERS
        return not (_SECRET.search(name) or (names_file and is_long))

    kept = "".join(filter(is_kept, re.findall(r"[?&][^?&]*", url["query"])))
    return f"{path}?{kept[1:]}" if kept else path
