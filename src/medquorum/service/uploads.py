"""Uploaded files, streamed to disk under names that stay within their folder."""

import re
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from fastapi import HTTPException, Request
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool

from medquorum.base.errors import MedquorumError
from medquorum.base.files import safe_name, unused

if TYPE_CHECKING:
    from python_multipart.multipart import MultipartCallbacks

MOST_FILES, MOST_LEVELS = 200_000, 20

# For the API's description, since FastAPI does not see a body that is streamed.
BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {
                "schema": {
                    "type": "object",
                    "required": ["files"],
                    "properties": {
                        "files": {
                            "type": "array",
                            "minItems": 1,
                            "items": {"type": "string", "format": "binary"},
                        }
                    },
                }
            }
        },
    }
}

_KEPT_FREE, _MOST_FIELD_BYTES = 500_000_000, 100_000


@asynccontextmanager
async def received(
    request: Request,
    folder: Path,
    *,
    instances: bool = False,
    fields: dict[str, bytes] | None = None,
) -> AsyncIterator[list[Path]]:
    """The request's files, in the folder. It is deleted again if the block fails.

    DICOMweb's `instances` have no names. Parts that are no files are put into `fields`, if given.
    """
    boundary = parse_options_header(request.headers.get("content-type"))[1].get(b"boundary")
    if not boundary and instances:
        raise HTTPException(
            415, 'Send multipart/related; type="application/dicom", with a boundary.'
        )
    if not boundary:
        raise MedquorumError("Send the files as multipart/form-data, as curl -F files=@NAME does.")
    receiver = _Receiver(folder, instances, fields)
    try:
        folder.mkdir(parents=True)
        if (
            shutil.disk_usage(folder).free - int(request.headers.get("content-length", 0))
            < _KEPT_FREE
        ):
            raise HTTPException(507, "The service's disk is nearly full. Delete some results.")
        try:
            parser = MultipartParser(boundary, receiver.callbacks())
            async for chunk in request.stream():
                parser.write(chunk)
        except FormParserError as error:
            raise MedquorumError("The upload is damaged. Send it again.") from error
        finally:
            receiver.close()
        if not (receiver.files or fields) or not receiver.complete:
            raise MedquorumError("The upload holds no file, or was cut short. Send it again.")
        yield receiver.files
    except BaseException:
        await run_in_threadpool(shutil.rmtree, folder, ignore_errors=True)
        raise


class _Receiver:
    def __init__(self, folder: Path, instances: bool, fields: dict[str, bytes] | None) -> None:
        self._folder, self._instances, self._fields = folder, instances, fields
        self._header, self._field, self._field_bytes = b"", "", 0
        self._options: dict[bytes, bytes] = {}
        self._stream: BinaryIO | None = None
        self.files: list[Path] = []
        self.complete = False

    def callbacks(self) -> "MultipartCallbacks":
        return {
            "on_header_value": self._on_header_value,
            "on_header_end": self._on_header_end,
            "on_headers_finished": self._open,
            "on_part_data": self._write,
            "on_part_end": self.close,
            "on_end": lambda: setattr(self, "complete", True),
        }

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = None

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_header_end(self) -> None:
        self._options = parse_options_header(self._header)[1] | self._options
        self._header = b""

    def _open(self) -> None:
        options, self._options = self._options, {}
        name = options.get(b"filename", b"").decode(errors="replace")
        if self._instances:
            name = f"{len(self.files)}.dcm"
        if not name and self._fields is not None:
            self._field = options.get(b"name", b"").decode(errors="replace")
            return
        if not name:
            raise MedquorumError(
                "Each part must be a file. Give options in the address, after a ?."
            )
        if len(self.files) >= MOST_FILES:
            raise HTTPException(413, f"An upload may hold {MOST_FILES:,} files. Send a zip.")
        parts = list(filter(None, map(safe_name, re.split(r"[/\\]", name)))) or ["file"]
        file = self._folder.joinpath(*parts[-MOST_LEVELS:])
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            # Two folders of a CD may hold slices of one name.
            file = (
                file
                if not file.exists()
                else unused(file.parent / str(len(self.files))) / file.name
            )
            file.parent.mkdir(exist_ok=True)
            self._stream = file.open("xb")
        except (FileExistsError, NotADirectoryError) as error:
            raise MedquorumError(f"{parts[0]} is both a file and a folder. Rename one.") from error
        self.files.append(file)

    def _write(self, data: bytes, start: int, end: int) -> None:
        if self._stream:
            self._stream.write(memoryview(data)[start:end])
        elif self._fields is not None:
            self._field_bytes += len(self._field) + end - start
            if self._field_bytes > _MOST_FIELD_BYTES:
                raise HTTPException(413, "The fields beside the files may hold 100 kB. Send less.")
            self._fields[self._field] = self._fields.get(self._field, b"") + data[start:end]
