"""Check the Debian package's bundled interpreter. `boot` and `arm64` run this in their Debian systems."""

import importlib
import os
import pkgutil
import sqlite3
import ssl
import sys
import sysconfig
from pathlib import Path

# Some extension modules link to Debian's libraries, which may lack a symbol that conda-forge's have.
sys.setdlopenflags(os.RTLD_NOW)
extension_directory = Path(sysconfig.get_path("stdlib"), "lib-dynload")
module_names = [module.name for module in pkgutil.iter_modules([str(extension_directory)])]
assert {"_bz2", "_ctypes", "_lzma", "_sqlite3", "_ssl", "_zstd"} <= set(module_names), module_names
for module_name in [*module_names, "psutil", "systemd.journal"]:
    importlib.import_module(module_name)

for module_name in ("bz2", "gzip", "lzma", "zstd"):
    codec = importlib.import_module(f"compression.{module_name}")
    assert codec.decompress(codec.compress(b"payload")) == b"payload", module_name

assert sqlite3.connect(":memory:").execute("SELECT 6 * 7").fetchone() == (42,)

system_context = ssl.create_default_context(cafile="/etc/ssl/certs/ca-certificates.crt")
assert ssl.create_default_context().get_ca_certs() == system_context.get_ca_certs() != []

print(f"Python {sys.version.split()[0]}, {ssl.OPENSSL_VERSION}, SQLite {sqlite3.sqlite_version}")
