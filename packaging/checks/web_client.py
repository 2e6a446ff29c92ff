"""Log in with the link in the first argument, and print the device list."""

import ssl
import sys
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, HTTPSHandler, build_opener

context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # the certificate is self-signed
opener = build_opener(HTTPCookieProcessor(), HTTPSHandler(context=context))
opener.open(sys.argv[1], timeout=120)
print(opener.open(urljoin(sys.argv[1], "/devices"), timeout=120).read().decode())
