"""The Hounsfield units of a CT's file, to be shown. Nothing of its header goes with them but where they lie."""

from pathlib import Path

from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.geometry.meshes import is_mesh_file
from sonostream.stream.formats.volumes.bones import bone_files, is_segmented, read_ct_image
from sonostream.stream.formats.volumes.images import only_volume


def read_ct_voxels(ct: Path, image: Path | None = None) -> Volume | None:
    """Read the voxels to show with a CT. A mesh, a label map or a folder of them has none.

    image: the CT that it was segmented from.
    """
    path = image or ct
    if not (is_mesh_file(path) or bone_files(path)):
        stored = read_ct_image(path)
        if not is_segmented(stored):
            return only_volume(stored, path)
    if image:
        raise SonostreamError(f"{image} holds meshes or labels. Give the CT that they were segmented from.")
    return None
