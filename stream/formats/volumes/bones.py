"""The named bones of a label map, a segmentation, a mesh, or a folder with a mesh or mask for each."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.surfaces import is_label_map
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.geometry import meshes
from sonostream.stream.formats.volumes import images
from sonostream.stream.formats.volumes.masks import LabelMap, Mask
from sonostream.stream.formats.volumes.stored import StoredImage, UnknownTypeError

Label = int | str
"""Picks a bone by its label's number, or by its name."""

_SUFFIXES = (".seg.nrrd", *images.READ_SUFFIXES, *meshes.SUFFIXES, ".dcm")
_MOST_LISTED = 40


@dataclass(frozen=True)
class Bone:
    """One part of a segmented CT.

    name: the file's stem, the segment's name, or else the label. No two bones of one CT have the same.
    label: its value in a label map. A mesh, or a file of a folder, has none.
    """

    name: str
    label: float | None
    shape: Mesh | Mask


@dataclass(frozen=True)
class _Candidate:
    """A bone whose shape is made only if it is chosen."""

    name: str
    label: float | None
    make: Callable[[], Mesh | Mask]

    def bone(self) -> Bone:
        return Bone(self.name, self.label, self.make())


def read_bones(path: str | Path, labels: Sequence[Label] = ()) -> list[Bone]:
    """Read each bone of a segmented CT, or those that `labels` picks. An unsegmented CT is refused."""
    content = read_bones_or_ct(Path(path), labels)
    if isinstance(content, Volume):
        raise SonostreamError(f"{path} is neither a mesh nor a label map. Segment the bones first.")
    return content


def read_bones_or_ct(path: Path, labels: Sequence[Label] = ()) -> list[Bone] | Volume:
    """Read the bones as `read_bones` does or, if nothing is segmented and no label is asked for, the CT itself."""
    if files := bone_files(path):
        return _folder_bones(path, files, labels)
    if meshes.is_mesh_file(path):
        if labels and not all(_is_named(_stem(path), label) for label in labels):
            raise SonostreamError(f"{path} is a mesh, which has no labels or Hounsfield units.")
        return [Bone(_stem(path), None, meshes.read_mesh(path))]
    image = read_ct_image(path)
    if not (labels or is_segmented(image)):
        return images.only_volume(image, path)
    return [candidate.bone() for candidate in _chosen(_segments(image, path), labels)]


def read_ct_image(path: Path) -> StoredImage:
    """Read a volume file or DICOM folder that stands for a CT or a scan of bone."""
    try:
        image = images.read_placed(path)
    except UnknownTypeError:
        raise UnknownTypeError(
            f"Cannot read {path}. Give a mesh ({', '.join(meshes.SUFFIXES)}), a volume or segmentation as "
            f"{images.TYPES}, or a folder of DICOM files, masks or meshes."
        ) from None
    if image.is_sweep:
        raise SonostreamError(f"{path} is a sweep of ultrasound frames, not a volume.")
    if not image.is_sized:
        raise SonostreamError(f"{path} gives no voxel size.")
    return image


def is_segmented(image: StoredImage) -> bool:
    """Whether an image holds labels, rather than Hounsfield units."""
    return bool(image.segments) or (len(image.layers) == 1 and is_label_map(image.volume()))


def named_segments(image: StoredImage, path: Path) -> dict[str, float | None]:
    """The label of each segment that holds any voxels, by name, of an image that was read from `path`."""
    return {candidate.name: candidate.label for candidate in _segments(image, path)}


def bone_files(path: Path) -> list[Path]:
    """The meshes and masks directly in a folder. A file, or a folder with DICOM slices in it, has none."""
    if not path.is_dir():
        return []
    from sonostream.stream.formats.volumes.dicom_slices import is_segmentation, looks_like_dicom

    files = []
    for file in sorted(path.iterdir()):
        if file.name.startswith(".") or not file.is_file():
            continue
        if meshes.is_mesh_file(file) or file.name.lower().endswith(images.READ_SUFFIXES):
            files.append(file)
        elif looks_like_dicom(file):
            if not is_segmentation(file):
                return []
            files.append(file)
    return files


def _stem(path: Path) -> str:
    suffix = next((suffix for suffix in _SUFFIXES if path.name.lower().endswith(suffix)), "")
    return path.name[: len(path.name) - len(suffix)]


def _segments(image: StoredImage, path: Path) -> list[_Candidate]:
    """The segments that hold any voxels, and the labels that the file gives no name."""
    if not image.segments:
        images.only_volume(image, path)
    names = {(segment.layer, segment.label): segment.name for segment in image.segments}
    candidates = []
    for layer in range(len(image.layers)):
        label_map = LabelMap(image.volume(layer))
        for label in label_map.labels:
            name = names.get((layer, label), f"{label:.10g}")
            candidates.append(_Candidate(name, label, partial(label_map.mask, label)))
    return _named_apart(candidates)


def _folder_bones(folder: Path, files: list[Path], labels: Sequence[Label]) -> list[Bone]:
    if labels and all(any(_is_named(_stem(file), label) for file in files) for label in labels):
        # Whole files are asked for, so the others, of which a segmenter writes a hundred, need not be read.
        bones = []
        for file in files:
            if any(_is_named(_stem(file), label) for label in labels):
                own = list(_file_bones(file))
                if not own:
                    raise SonostreamError(f"{file} is empty, or is not a mask.")
                bones += own
        return [candidate.bone() for candidate in _named_apart(bones)]
    bones = [bone for file in files for bone in _file_bones(file)]
    if not bones:
        raise SonostreamError(f"{folder} holds no mesh, and no mask with anything in it. Give a CT's file by itself.")
    return [candidate.bone() for candidate in _chosen(_named_apart(bones), labels)]


def _file_bones(file: Path) -> Iterator[_Candidate]:
    """The bones in one file of a folder. An empty mask has none, and so has the CT that was segmented."""
    if meshes.is_mesh_file(file):
        mesh = meshes.read_mesh(file)
        if not len(mesh.faces):
            raise SonostreamError(f"{file} is a point cloud, not the mesh of a bone. Move it out of the CT's folder.")
        yield _ready(_stem(file), None, mesh)
        return
    image = read_ct_image(file)
    if not is_segmented(image):
        return
    segments = _segments(image, file)
    for segment in segments:
        if len(segments) == 1:
            yield _ready(_stem(file), None, segment.make())
        elif image.segments:
            yield _ready(segment.name, segment.label, segment.make())
        else:
            yield _ready(f"{_stem(file)} {segment.name}", segment.label, segment.make())


def _ready(name: str, label: float | None, shape: Mesh | Mask) -> _Candidate:
    """A candidate whose shape is already made, so that its file's whole volume can be freed."""
    return _Candidate(name, label, lambda: shape)


def _named_apart(candidates: Iterable[_Candidate]) -> list[_Candidate]:
    """Number the second and later bones of one name: rib, rib (2)."""
    counts: Counter[str] = Counter()
    named = []
    for candidate in candidates:
        name = candidate.name
        while counts[name]:
            counts[candidate.name] += 1
            name = f"{candidate.name} ({counts[candidate.name]})"
        counts[name] += 1
        named.append(replace(candidate, name=name))
    return named


def _is_named(name: str, label: Label) -> bool:
    return name.casefold() == str(label).casefold()


def _chosen(candidates: list[_Candidate], labels: Sequence[Label]) -> list[_Candidate]:
    if not candidates:
        raise SonostreamError("The label map is empty.")
    if not labels:
        return candidates
    chosen = {}
    for label in labels:
        match = _match(candidates, label)
        chosen[match.name] = match
    return list(chosen.values())


def _match(candidates: list[_Candidate], label: Label) -> _Candidate:
    """The bone with this name, or else with this label's number, in the first layer that has it.

    A number that is another bone's name is refused. `name=1` and `number=1` say which is meant.
    """
    text = str(label)
    number = text.removeprefix("number=")
    name = text.removeprefix("name=")
    numbered = [candidate for candidate in candidates if str(candidate.label) == number]
    named = [candidate for candidate in candidates if candidate.name in (text, name)]
    named += [candidate for candidate in candidates if _is_named(candidate.name, name)]
    if numbered and named and not isinstance(label, str):
        if str(named[0].label) != number:
            raise SonostreamError(
                f"{label} is the name of one bone and the number of another. Give name={label} for label "
                f"{_in_words(named[0])}, or number={label} for label {_in_words(numbered[0])}."
            )
        return numbered[0]
    if matches := named + numbered:
        return matches[0]
    listed = ", ".join(map(_in_words, candidates[:_MOST_LISTED]))
    if len(candidates) > _MOST_LISTED:
        listed += f" and {len(candidates) - _MOST_LISTED} more"
    raise SonostreamError(f"The CT has no label {label!r}. It holds {listed}.")


def _in_words(candidate: _Candidate) -> str:
    if candidate.label is None:
        return repr(candidate.name)
    if candidate.name == str(candidate.label):
        return candidate.name
    return f"{candidate.label} {candidate.name!r}"
