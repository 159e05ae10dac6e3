"""Host and Origin checks, which stop a web page from reaching Foresign through a visitor's browser."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from foresign.config import HttpConfig

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def _host_of(authority: str) -> str | None:
    try:
        return urlsplit(f"//{authority}").hostname if "@" not in authority else None
    except ValueError:
        return None


def _is_address(host: str | None) -> bool:
    try:
        return bool(ip_address(host or ""))
    except ValueError:
        return False


class Origins:
    def __init__(self, config: HttpConfig, bound_host: str) -> None:
        public = urlsplit(config.public_url or "")
        named = [*map(_host_of, config.allowed_hosts), public.hostname]
        self._hosts = {*LOOPBACK, bound_host.lower(), *named} - {None, "0.0.0.0", "::"}  # noqa: S104
        self._origins = {origin.rstrip("/").lower() for origin in config.allowed_origins}
        if config.public_url:
            self._origins.add(f"{public.scheme}://{public.netloc}".lower())

    def objection(self, headers: Headers, *, by_address: bool = False) -> tuple[int, str] | None:
        """Probes come `by_address`, which is safe: rebinding works only on a name."""
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        if _host_of(host) not in self._hosts and not (by_address and _is_address(_host_of(host))):
            return 421, "the Host header is not allowed (http.public_url, http.allowed_hosts)"
        if origin and origin not in self._origins and origin not in (f"http://{host}", f"https://{host}"):
            return 403, "the Origin header is not allowed (http.allowed_origins)"
        return None
