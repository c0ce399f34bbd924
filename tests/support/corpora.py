"""Files of corpora, written by their own libraries or from their formats' definitions."""

import io
import struct
import tarfile
import tempfile
from pathlib import Path

import numpy as np


def tar_file(members, format=tarfile.PAX_FORMAT):
    """Each member is a name and its bytes, or a `TarInfo` without content."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
                continue
            info = tarfile.TarInfo(member[0])
            info.size = len(member[1])
            archive.addfile(info, io.BytesIO(member[1]))
    return file.getvalue()


def array_record_file(records, options="group_size:3"):
    from array_record.python.array_record_module import ArrayRecordWriter

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "records")
        writer = ArrayRecordWriter(str(path), options)
        for record in records:
            writer.write(record)
        writer.close()
        return path.read_bytes()


def llm_c_file(tokens, dtype="<u2"):
    header = np.zeros(256, "<i4")
    header[:3] = *{"<u2": (20240520, 1), "<u4": (20240801, 7)}[dtype], len(tokens)
    return header.tobytes() + np.array(tokens, dtype).tobytes()


def write_megatron(prefix, documents, dtype="<u2"):
    """Each document is a list of sequences. Returns the path of the tokens."""
    sequences = [np.array(sequence, dtype) for document in documents for sequence in document]
    lengths = np.array([len(sequence) for sequence in sequences], "<i4")
    offsets = (np.cumsum(lengths) - lengths).astype("<i8") * np.dtype(dtype).itemsize
    bounds = np.cumsum([0, *map(len, documents)]).astype("<i8")
    code = {"u1": 1, "<i4": 4, "<i8": 5, "<u2": 8}[dtype]
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(lengths), len(bounds))
    Path(f"{prefix}.idx").write_bytes(b"".join([header, *map(bytes, (lengths, offsets, bounds))]))
    Path(f"{prefix}.bin").write_bytes(b"".join(map(bytes, sequences)))
    return f"{prefix}.bin"
