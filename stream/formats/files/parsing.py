"""One plain message for whatever a parser runs into."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from sonostream.engine.errors import SonostreamError

CUT_OFF = "It is cut off: it holds less than its header declares."


@contextmanager
def parsing(kind: str, path: Path) -> Iterator[None]:
    """Turn any failure in the block into "Cannot read the KIND PATH." and a cause.

    A SonostreamError gives its own sentence. A library's message is dropped, since it may quote a patient's details.
    """
    if not path.exists():
        raise SonostreamError(f"There is no file {path}.")
    start = f"Cannot read the {kind} {path}."
    try:
        with np.errstate(all="ignore"):
            yield
    except SonostreamError as error:
        raise type(error)(f"{start} {error}") from error
    except MemoryError:
        raise
    except Exception as error:  # Parsers raise whatever they run into.
        if isinstance(error, OSError) and error.filename:
            raise SonostreamError(f"{start} {error.strerror}: {error.filename}") from error
        raise SonostreamError(f"{start} It is damaged or empty.") from None
