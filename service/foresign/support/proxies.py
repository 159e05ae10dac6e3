"""Which proxy a request goes through, by the usual variables. The hook uses this too, so it imports little."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies

DEFAULT_PORTS = {"http": 80, "https": 443}


def proxy_for(url: str) -> str | None:
    """Only the variable that applies is read, so one that cannot be used stops no other request."""
    proxies, address = getproxies(), urlsplit(url)
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or any(_exempts(entry, address) for entry in proxies.get("no", "").replace(",", " ").split()):
        return None
    scheme, _, rest = proxy.strip().rpartition("://")
    # Desktops write `socks://` for SOCKS 5.
    return f"{'socks5h' if scheme.lower() == 'socks' else scheme.lower() or 'http'}://{rest}"


def _exempts(entry: str, address: SplitResult) -> bool:
    """An entry of NO_PROXY is `*`, an IP address, a network or a domain. It may name a scheme and a port."""
    host = (address.hostname or "").rstrip(".")
    if entry == "*":
        return True
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    try:
        exempt = urlsplit(entry if "://" in entry else f"//{entry}")
        is_same_port = exempt.port in (None, address.port or DEFAULT_PORTS.get(address.scheme))
    except ValueError:
        return False
    domain = (exempt.hostname or "").removeprefix("*").rstrip(".")
    is_within = bool(domain) and (host == domain or host.endswith(f".{domain.removeprefix('.')}"))
    return is_within and is_same_port and exempt.scheme in ("", "all", address.scheme)
