"""Taking passwords and signatures out of the URLs in a text."""

import re

_URL = re.compile(
    r"://(?P<user>[^/?\s]*@)?(?P<path>[^?\s]*+)(?:\?(?P<query>[^\s'\"]*[^\s'\":,.)]))?"
)
_SECRET = re.compile(
    r"sig|token|key|secret|pass|pwd|auth|credential|expire|policy|hmac|accessid|^x-(amz|goog|oss)-"
    r"|^(s[eiprstv]|s[ipr][prt]|sk\w{1,3})$",  # Those of Azure.
    re.IGNORECASE,
)
_FILE = re.compile(r"/.*\.(?!php|asp|jsp|cgi|htm)\w{2,7}", re.IGNORECASE)
_SHORTEST_SECRET = 8


def redacted(text: str) -> str:
    """What says which file is meant, such as `?v=…` or `?versionId=…`, is kept."""
    return _URL.sub(_without_secrets, text) if "://" in text else text


def _without_secrets(url: re.Match[str]) -> str:
    user, path, query = url["user"] or "", url["path"], url["query"]
    if not url.string.endswith(("http", "https"), 0, url.start()):
        # In a bucket, "?" is part of a key, and a name before "@" is a container's.
        return "://" + url[0][3 + len(user) * (":" in user) :]
    # A file's path says which it is, so any long value beside it may be a signature.
    names_file = _FILE.fullmatch(path, path.rfind("/"))

    def is_kept(parameter: str) -> bool:
        name, _, value = parameter.partition("=")
        is_long = len(value or name) >= _SHORTEST_SECRET and name != "versionId"
        return not (_SECRET.search(name) or (names_file and is_long))

    kept = "&".join(filter(is_kept, query.split("&"))) if query else ""
    return f"://{path}?{kept}" if kept else f"://{path}"
