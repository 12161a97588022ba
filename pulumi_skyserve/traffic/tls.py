"""A service's certificate."""

import ssl

from pulumi_skyserve.errors import SkyServeError


class CertificateError(SkyServeError):
    pass


def context(certificate: str, key: str) -> ssl.SSLContext:
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        made.load_cert_chain(certificate, key, password="")
    except FileNotFoundError:
        raise CertificateError("the stored files of service.tls are missing") from None
    except OSError as error:
        raise CertificateError(
            f"service.tls can't be loaded ({getattr(error, 'reason', None) or 'not PEM'}). "
            "certfile must be a PEM certificate, and keyfile its key, with no passphrase"
        ) from None
    return made
