"""Statements signed offline with an Ed25519 key: a bundle is a DSSE envelope a line.

The libraries are imported only where a key is used, to keep them out of a run that has nothing to do.
"""

import base64
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tiertune.chain.store import Damaged
from tiertune.errors import UserError

if TYPE_CHECKING:
    from securesystemslib.signer import CryptoSigner, SSlibKey

BUNDLE_SUFFIX = ".intoto.jsonl"
_PAYLOAD_TYPE = "application/vnd.in-toto+json"


def key_id(private_key: Path) -> str:
    return str(_signer(private_key).public_key.keyid)


def sign(statements: Iterable[Path], private_key: Path) -> bytes:
    from securesystemslib.dsse import Envelope

    signer, lines = _signer(private_key), []
    for path in statements:
        envelope = Envelope(path.read_bytes(), _PAYLOAD_TYPE, {})
        envelope.sign(signer)
        lines.append(json.dumps(envelope.to_dict()) + "\n")
    return "".join(lines).encode()


def signed_statements(bundle: Path, key: "SSlibKey | None") -> list[bytes]:
    """The statements in a bundle that `key` has signed. Without a key, all that it holds."""
    from securesystemslib.dsse import Envelope
    from securesystemslib.exceptions import VerificationError

    statements = []
    for line in bundle.read_bytes().splitlines():
        try:
            envelope = Envelope.from_dict(json.loads(line))
            if key:
                envelope.verify([key], threshold=1)
        except VerificationError:
            continue
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise Damaged(f"{bundle} is damaged") from error
        if envelope.payload_type == _PAYLOAD_TYPE:
            statements.append(envelope.payload)
    return statements


def payload_digest(envelope: bytes) -> str | None:
    """Of the statement in one line of a bundle, whoever signed it."""
    try:
        return hashlib.sha256(base64.b64decode(json.loads(envelope)["payload"])).hexdigest()
    except (KeyError, TypeError, ValueError):
        return None


def read_public_key(path: Path) -> "SSlibKey":
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key
    from securesystemslib.signer import SSlibKey

    try:
        key = load_pem_public_key(_read_key(path, "--public-key"))
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise UserError(
            f"--public-key: {path} is not an Ed25519 public key in PEM form. "
            "`openssl pkey -in signing.pem -pubout` prints the one that belongs to a private key."
        )
    return SSlibKey.from_crypto(key)


def _signer(path: Path) -> "CryptoSigner":
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key
    from securesystemslib.signer import CryptoSigner

    try:
        key = load_pem_private_key(_read_key(path, "signing_key"), password=None)
    except (TypeError, ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise UserError(
            f"signing_key: {path} is not an Ed25519 private key in PEM form without a passphrase. "
            "`openssl genpkey -algorithm ed25519 -out signing.pem` makes one."
        )
    return CryptoSigner(key)


def _read_key(path: Path, setting: str) -> bytes:
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on an unknown ~user)
    if not path.is_file():
        raise UserError(f"{setting}: there is no file {path}. Give the path of the key, or leave it out.")
    return path.read_bytes()
