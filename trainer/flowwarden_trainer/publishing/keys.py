"""Private key files. A file name contains the key id, so a new key never overwrites an active one."""

from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from securesystemslib.signer import CryptoSigner
from tuf.api.metadata import Metadata, Root

from flowwarden.common.atomic_write import write_atomically
from flowwarden.common.errors import FlowwardenError

type KeyName = Literal["root", "signing"]
ROLES_BY_KEY: dict[KeyName, tuple[str, ...]] = {
    "root": ("root",),
    "signing": ("targets", "snapshot", "timestamp"),
}
"""The online roles share one key: three keys in one directory would be compromised together."""


class KeyStore:
    def __init__(self, directory: Path, root_key_directory: Path | None = None) -> None:
        self._directories = {"signing": directory, "root": root_key_directory or directory}

    def get_key_path(self, key_name: KeyName, root: Root) -> Path:
        return self._directories[key_name] / f"{key_name}-{_get_key_id(key_name, root)[:12]}.pem"

    def generate_key(self, key_name: KeyName, root: Root) -> None:
        """Generate and save a key, and make it the only key of its roles in `root`."""
        # Ed25519 is the only scheme that sensors can verify without the cryptography package.
        signer = CryptoSigner.generate_ed25519()
        for role in ROLES_BY_KEY[key_name]:
            for previous_key_id in list(root.roles[role].keyids):
                root.revoke_key(previous_key_id, role)
            root.add_key(signer.public_key, role)
        self._directories[key_name].mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(self.get_key_path(key_name, root), signer.private_bytes, 0o600)

    def load_signer(self, key_name: KeyName, root: Root) -> CryptoSigner:
        path = self.get_key_path(key_name, root)
        if not path.exists():
            remedy = (
                "specify its directory with --root-keys"
                if key_name == "root"
                else "if it is lost, use --rotate signing"
            )
            raise FlowwardenError(f"the {key_name} key {path} is missing; {remedy}")
        try:
            key = load_pem_private_key(path.read_bytes(), None)
        except (ValueError, TypeError) as error:
            raise FlowwardenError(f"{path} is corrupt or encrypted; restore the unencrypted key") from error
        signer = CryptoSigner(key) if isinstance(key, Ed25519PrivateKey) else None
        if not signer or signer.public_key.keyid != _get_key_id(key_name, root):
            raise FlowwardenError(f"{path} does not contain the repository's {key_name} key; restore it")
        return signer

    def has_signed(self, root: Metadata[Root]) -> bool:
        """Return whether this store's root key signed `root`. Anyone can create a root that lists the key."""
        if not self.get_key_path("root", root.signed).exists():
            return False
        expected_signature = self.load_signer("root", root.signed).sign(root.signed_bytes)
        return root.signatures.get(expected_signature.keyid) == expected_signature  # Ed25519 is deterministic


def _get_key_id(key_name: KeyName, root: Root) -> str:
    return root.roles[ROLES_BY_KEY[key_name][0]].keyids[0]
