"""The clients of a store. Credentials, the endpoint, proxies and CAs come from the environment."""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from obstore.exceptions import BaseError
from obstore.store import from_url

from sorl_data.errors import SorlError
from sorl_data.storage.locations import Url

if TYPE_CHECKING:
    from obstore.store import ClientConfig, ObjectStore, RetryConfig

_RETRIES: "RetryConfig" = {"max_retries": 5}
# Chosen by hand. The 32 parts that may be on their way at once then need 1 Mbit/s between them.
_SILENT_SECONDS, _SLOWEST_BYTES_PER_SECOND = 30, 4000
_PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
# The library reads these itself, but forgets them all once it is given any.
_OPTIONS = (
    *("proxy_url", "proxy_excludes", "proxy_ca_certificate"),
    *("allow_http", "allow_invalid_certificates"),
)


def client(url: Url, sending: int = 0) -> "ObjectStore":
    """A client for the bucket of `url`, and for requests that are `sending` so many bytes."""
    # The wait for an answer includes the sending. Coarse steps keep the clients few.
    seconds = _SILENT_SECONDS
    while seconds * _SLOWEST_BYTES_PER_SECOND < sending:
        seconds *= 4
    starts = (_PREFIXES[url.scheme], "SSL_CERT_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
    environment = [(n, os.environ[n]) for n in os.environ if n.upper().startswith(starts)]
    return _client(url.scheme, url.bucket, seconds, tuple(environment))


@lru_cache(maxsize=32)
def _client(scheme: str, bucket: str, silent_seconds: int, _environment: object) -> "ObjectStore":
    """It keeps its connections open."""
    prefix = _PREFIXES[scheme]
    options: dict[str, Any] = {
        "allow_http": True,
        "read_timeout": f"{silent_seconds}s",
        "timeout": "1day",
    }
    options |= {name: given for name in _OPTIONS if (given := os.getenv(prefix + name.upper()))}
    if scheme == "s3" and (bundle := os.getenv("AWS_CA_BUNDLE")):
        options["root_certificate"] = _certificates(Path(bundle).expanduser())
    settings = cast("ClientConfig", options)
    with suppress(BaseError, ValueError):  # Its text may quote a proxy's password.
        return from_url(f"{scheme}://{bucket}", client_options=settings, retry_config=_RETRIES)
    raise SorlError(
        f"Cannot reach {scheme}://{bucket}: one of the {prefix}… variables in the environment is "
        "missing or wrong. Check the credentials, the proxy and the certificates."
    )


def _certificates(bundle: Path) -> bytes:
    try:
        content = bundle.read_bytes()
    except OSError as error:
        raise SorlError(f"Cannot read {bundle}, the AWS_CA_BUNDLE: {error.strerror}.") from None
    if b"BEGIN CERTIFICATE" not in content:
        raise SorlError(f"{bundle}, the AWS_CA_BUNDLE, holds no certificate in PEM form.")
    return content
