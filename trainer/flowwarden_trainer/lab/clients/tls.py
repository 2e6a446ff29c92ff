"""The lab's servers have self-signed certificates, so its clients verify none."""

import ssl

UNVERIFIED_TLS_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
UNVERIFIED_TLS_CONTEXT.check_hostname = False
UNVERIFIED_TLS_CONTEXT.verify_mode = ssl.CERT_NONE
