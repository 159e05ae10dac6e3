"""Why a request to another machine failed, and what helps. Never with the address, which may hold a credential."""

import socket
import ssl
from email.utils import parsedate_to_datetime
from urllib.request import getproxies, proxy_bypass

import httpx2

from foresign.model.clock import system_clock


def why_unreachable(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"its TLS certificate is not trusted ({getattr(cause, 'verify_message', None) or cause.args[-1]}):"
                " if a private authority issued it, name that authority's certificate in SSL_CERT_FILE"
            )
        if isinstance(cause, ssl.SSLError):
            return "TLS could not be set up: check that the address is one that speaks https"
        if isinstance(cause, socket.gaierror):
            return "its host name, or the proxy's, is not known: check the address"
        if isinstance(cause, httpx2.ProxyError):
            return "the proxy refused the connection: check HTTPS_PROXY, ALL_PROXY and NO_PROXY"
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, httpx2.ReadTimeout | TimeoutError):
        return "it did not answer in time"
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout) and _is_proxied(error.request.url):
        return "it cannot be reached through the proxy: check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY"
    return "it cannot be reached"


def _is_proxied(url: httpx2.URL) -> bool:
    return bool(getproxies().keys() & {url.scheme, "all"}) and not proxy_bypass(url.host)


def retry_after(response: httpx2.Response) -> float | None:
    """In seconds, whether the header gives those or a date."""
    if (text := response.headers.get("retry-after", "").strip()).isdecimal():
        return float(text)
    try:
        return max(0, (parsedate_to_datetime(text) - system_clock()).total_seconds())
    except (TypeError, ValueError, OverflowError):
        return None
