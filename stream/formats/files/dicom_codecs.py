"""A pydicom decoding plugin for the lossless compressions that archives use, built on imagecodecs.

Importing this module installs it. It also silences pydicom, whose warnings quote a file's fields.
"""

import logging
import warnings

import numpy as np
from pydicom import pixels, uid
from pydicom.pixels.decoders.base import DecodeRunner

PLUGIN = "sonostream"
_CODECS: dict[str, str] = {
    uid.RLELossless: "dicomrle",
    uid.JPEGExtended12Bit: "jpeg8",
    uid.JPEGLossless: "jpeg8",
    uid.JPEGLosslessSV1: "jpeg8",
    uid.JPEGLSLossless: "jpegls",
    uid.JPEGLSNearLossless: "jpegls",
    uid.JPEG2000Lossless: "jpeg2k",
    uid.JPEG2000: "jpeg2k",
    uid.HTJ2KLossless: "jpeg2k",
    uid.HTJ2KLosslessRPCL: "jpeg2k",
    uid.HTJ2K: "jpeg2k",
}


def plugin_for(syntax: str) -> str:
    """The `decoding_plugin` to give pydicom for a transfer syntax. Empty leaves the choice to pydicom."""
    return PLUGIN if syntax in _CODECS else ""


def is_available(syntax: str) -> bool:
    """Tell pydicom whether this plugin decodes a transfer syntax."""
    return syntax in _CODECS


def decode_frame(encoded: bytes, runner: DecodeRunner) -> bytearray:
    """Decode one frame for pydicom, which then extends the sign and shapes the array."""
    import imagecodecs

    decode = getattr(imagecodecs, f"{_CODECS[runner.transfer_syntax]}_decode")
    # With a buffer of its own, a codec refuses a frame that declares more than the DICOM header does.
    room = bytearray(runner.rows * runner.columns * runner.samples_per_pixel * runner.pixel_dtype.itemsize)
    if runner.transfer_syntax == uid.RLELossless:
        runner.set_option("planar_configuration", 1)
        return bytearray(decode(encoded, runner.pixel_dtype, out=room))
    runner.set_option("planar_configuration", 0)
    return bytearray(np.ascontiguousarray(decode(encoded, out=room)).astype(runner.pixel_dtype).data)


for _syntax in _CODECS:
    pixels.get_decoder(_syntax).add_plugin(PLUGIN, (__name__, decode_frame.__name__))
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").setLevel(logging.CRITICAL)
