"""What the TLS contexts that a library makes for us have in common with our own."""

import ssl


def allow_plain_certificates(context: ssl.SSLContext) -> ssl.SSLContext:
    """Accept the certificates that libpq, etcd and curl accept. The chain and the host name are still verified.

    From Python 3.13 on, the default contexts of ssl and urllib3 also demand the extensions of RFC 5280, such as a
    CA's key usage, which `openssl req -x509` leaves out. A context that is made by SSLContext() does not.
    """
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
