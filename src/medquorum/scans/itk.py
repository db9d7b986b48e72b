"""Reading NRRD and MetaImage, and writing NRRD."""

import math
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.zips import is_packed, open_file, read_file, size_of, unreadable
from medquorum.scans.grid import Array, Placement, check_size

_DATA_FILE = re.compile(rb"^\s*(?:ElementDataFile\s*=|data ?file\s*:)[ \t]*(.*?)\s*$", re.M | re.I)
_HEADER_BYTES = 1 << 20
_BEST_COMPRESSION = 1100


def read_itk(path: Path) -> tuple[Array, Placement, dict[str, str]]:
    """Slices × rows × columns × channels, their place, and the header's other fields."""
    files = files_of(path)
    if not is_packed(path):
        return _read(path, path, files)
    with tempfile.TemporaryDirectory() as folder:
        for file in files:
            with open_file(file) as stream, Path(folder, file.name).open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        return _read(Path(folder, path.name), path, files)


def files_of(path: Path) -> list[Path]:
    """The header and, if its voxels are in another file, that one."""
    named = _DATA_FILE.search(read_file(path, _HEADER_BYTES))
    name = named[1].decode(errors="replace").removeprefix("./") if named else "LOCAL"
    if name.upper() == "LOCAL":
        return [path]
    if re.search(r"[/\\%:]|^LIST", name):
        raise MedquorumError(
            f"{path} takes its voxels from {name[:80]!r}, which is not one file beside it. "
            "Save it as .mha or .nrrd."
        )
    return [path, path.parent / name]


def _read(local: Path, path: Path, files: list[Path]) -> tuple[Array, Placement, dict[str, str]]:
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("MetaImageIO" if path.suffix.lower().startswith(".m") else "NrrdImageIO")
    reader.SetFileName(str(local))
    try:
        reader.ReadImageInformation()
        size = (*reader.GetSize(), 1, 1)
        planes = math.prod(size[2:]) * reader.GetNumberOfComponents()
        check_size(path, size[0] * size[1], planes)
        if size[0] * size[1] * planes > size_of(files[-1]) * _BEST_COMPRESSION:
            raise unreadable(path, EOFError("it is shorter than its header says"))
        image = reader.Execute()
    except OSError as error:
        raise unreadable(files[-1], error) from error
    except RuntimeError as error:
        raise unreadable(path, ValueError("it is cut short, or not NRRD or MetaImage")) from error
    voxels = SimpleITK.GetArrayFromImage(image)
    voxels = np.moveaxis(voxels.reshape(math.prod(size[3:]), *size[2::-1], -1), 0, -1)

    axes = image.GetDimension()
    used = min(axes, 3)
    steps = np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing()
    affine = np.eye(4)
    affine[:used, :used], affine[:used, 3] = steps[:used, :used], image.GetOrigin()[:used]
    fields = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    return voxels.reshape(*size[2::-1], -1), Placement(affine[:, [2, 1, 0, 3]]), fields


def write_nrrd(path: Path, voxels: Array, placement: Placement) -> None:
    import SimpleITK

    image, steps = SimpleITK.GetImageFromArray(voxels), placement.affine[:3, 2::-1]
    spacing = np.linalg.norm(steps, axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((steps / spacing).ravel().tolist())
    image.SetOrigin(placement.affine[:3, 3].tolist())
    SimpleITK.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
