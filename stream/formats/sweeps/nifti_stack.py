"""A stack of pictures saved as NIfTI, as a sweep without poses."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.stream.formats.files.parsing import parsing
from sonostream.stream.formats.sweeps.sweep import USUAL_FPS, Sweep
from sonostream.stream.formats.volumes.images import only_volume
from sonostream.stream.formats.volumes.nifti import read_nifti


class NiftiStack(Sweep):
    """The file's three axes are columns, rows and frames. It is held whole."""

    kind = "stack of pictures"

    def __init__(self, path: Path) -> None:
        with parsing("volume", path):
            image = read_nifti(path, may_be_flat=True)
        if image.ambiguity:
            raise SonostreamError(f"Cannot tell the pixel size of {path}. {image.ambiguity}")
        volume = only_volume(image, path)
        voxels = volume.voxels
        across_mm, down_mm, _ = volume.spacing_mm.round(6).tolist()
        if max(across_mm, down_mm) < 0.999:  # Programs write 1 mm when they know no size.
            self.config = Config(pixel_mm=(across_mm, down_mm))
        dtype = np.uint8 if voxels.max() <= 255 else np.uint16
        self._images = np.nan_to_num(voxels).clip(0, 65535).astype(dtype)
        if not np.array_equal(voxels, self._images):
            raise SonostreamError(f"The values in {path} are not whole numbers from 0 to 65535, as a picture's are.")

    def __len__(self) -> int:
        return len(self._images)

    def __iter__(self) -> Iterator[Frame]:
        return (Frame(pixels, time_s=index / USUAL_FPS) for index, pixels in enumerate(self._images))
