"""How a server is reached: its key, and the proxy and certificates that apply to it."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from chatui.backends.endpoint import KEY_VARIABLE
from chatui.errors import ChatuiError


def api_key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def client_options(url: str, timeout: float | None = None) -> dict[str, Any]:
    """Redirects aren't followed, so the key goes to this address alone."""
    if not ((key := api_key()).isascii() and key.isprintable()):
        raise ChatuiError(f"{KEY_VARIABLE} has characters that a key can't have.")
    return network_options(url) | {
        "headers": {"Authorization": f"Bearer {key}"} if key else {},
        "timeout": httpx2.Timeout(timeout, connect=10),
    }


def network_options(url: str) -> dict[str, Any]:
    """Left to read the environment, httpx would fail on settings meant for other addresses."""
    options: dict[str, Any] = {"trust_env": False}
    variable, address = proxy_for(url)
    try:
        options["proxy"] = httpx2.Proxy(address) if address else None
    except (ValueError, httpx2.InvalidURL):
        hint = (
            "It should start with http://, https:// or socks5://. Or list the server in NO_PROXY."
        )
        raise ChatuiError(f"{variable} is not a proxy's address.", hint) from None
    try:
        options["verify"] = httpx2.create_ssl_context(trust_env=urlsplit(url).scheme == "https")
    except OSError as error:
        variable = "SSL_CERT_FILE" if os.environ.get("SSL_CERT_FILE") else "SSL_CERT_DIR"
        cause = f"Can't use the certificates that {variable} names: {error.strerror}."
        raise ChatuiError(cause) from None
    return options


def proxy_for(url: str) -> tuple[str, str]:
    """The variable and the address of the proxy that applies, or two empty strings."""
    parts = urlsplit(url)
    proxies = getproxies()
    host = parts.hostname or ""
    is_exempt = (
        host in ("localhost", "127.0.0.1", "::1")
        or proxy_bypass(parts.netloc)
        or any(_is_within(host, entry.strip()) for entry in proxies.get("no", "").split(","))
    )
    for scheme in () if is_exempt else (parts.scheme, "all"):
        if address := proxies.get(scheme):
            return f"{scheme.upper()}_PROXY", address if "://" in address else f"http://{address}"
    return "", ""


def _is_within(host: str, network: str) -> bool:
    with suppress(ValueError):
        return ip_address(host) in ip_network(network, strict=False)
    return False
