"""The user's work on each scan, kept in a private file from the moment that it is done.

A scan is known by its content, so the work comes back in any case, after any crash, and never on another fetus.
"""

import hashlib
import secrets
from pathlib import Path

import msgspec
import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.findings import Finding, Side
from sonostream.engine.volume.dense import Volume
from sonostream.stream.account import account_folder
from sonostream.stream.formats.files.outputs import make_folder, write_files
from sonostream.stream.formats.files.private import private_outputs


class Edit(msgspec.Struct, frozen=True):
    """What the user made of one anatomy on one side. finding: None if they marked it as not visible."""

    key: str
    side: Side | None
    finding: Finding | None


class Draft(msgspec.Struct, frozen=True):
    """The age that the user gave for a scan, and their edits, oldest first. It is stored, so it only gains fields."""

    weeks: float | None = None
    edits: tuple[Edit, ...] = ()


def draft_path(scan: Volume) -> Path:
    """The file of a scan's draft."""
    digest = hashlib.sha256(np.ascontiguousarray(scan.voxels).data)
    placement_um = np.round(scan.voxel_to_reference * 1000 + 0.01).astype(int)  # Files round the last digits.
    digest.update(repr((scan.voxels.shape, placement_um.tolist())).encode())
    return _drafts_folder() / f"{digest.hexdigest()}.json"


def has_drafts() -> bool:
    """Whether this account has ever saved one. It spares reading scans only to learn their drafts' names."""
    return _drafts_folder().is_dir()


def _drafts_folder() -> Path:
    return account_folder() / "corrections"


def read_draft(path: Path) -> Draft:
    """Read a draft, which is empty if there is none. A damaged one is set aside, and named in the error."""
    if not path.exists():
        return Draft()
    try:
        return msgspec.json.decode(path.read_bytes(), type=Draft)
    except (msgspec.DecodeError, UnicodeDecodeError):
        kept = path.rename(path.with_suffix(f".damaged-{secrets.token_hex(4)}"))
        raise SonostreamError(f"This scan's corrections are damaged, and were moved to {kept}. Try again.") from None


def write_draft(path: Path, draft: Draft) -> None:
    """Replace a draft, whole or not at all."""
    with private_outputs():
        make_folder(path.parent)
        write_files({path: msgspec.json.encode(draft)})
