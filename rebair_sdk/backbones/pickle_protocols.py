"""Rewriting checkpoints of pickle protocols 3 to 5 for torch's safe loader, which knows only 2.

Opcodes are only translated here. What may be built from them is still for that loader to decide.
"""

import io
import pickle
import pickletools
import struct
import zipfile
from pathlib import Path
from typing import IO, Any

_NEWER_STARTS = {pickle.PROTO + bytes([protocol]) for protocol in (3, 4, 5)}
_STRINGS = {"BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"}
_BYTES = {"BINBYTES", "SHORT_BINBYTES", "BINBYTES8"}
_PICKLES_BEFORE_ZIP = 5
"""A file from before torch 1.6 is this many pickles, and then the tensors' bytes."""


def in_protocol_2(path: Path) -> Path | IO[bytes]:
    """The file itself, or a copy in memory if it has a newer protocol."""
    rewritten = io.BytesIO()
    with path.open("rb") as file:
        start = file.read(2)
        if start in _NEWER_STARTS:
            file.seek(0)
            source = io.BytesIO(file.read())
            rewritten.writelines(_translated(source) for _ in range(_PICKLES_BEFORE_ZIP))
            rewritten.write(source.read())
        elif start != b"PK" or not _rewrite_archive(file, rewritten):
            return path
    rewritten.seek(0)
    return rewritten


def _rewrite_archive(file: IO[bytes], rewritten: IO[bytes]) -> bool:
    try:
        archive = zipfile.ZipFile(file)
        main = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        content = archive.read(main)
    except (zipfile.BadZipFile, StopIteration):
        return False  # torch may still read it: it can be told to write no checksums.
    if content[:2] not in _NEWER_STARTS:
        return False
    with zipfile.ZipFile(rewritten, "w") as copy:
        for name in archive.namelist():
            copy.writestr(
                name, _translated(io.BytesIO(content)) if name == main else archive.read(name)
            )
    return True


def _translated(source: io.BytesIO) -> bytes:
    """The next pickle in `source`."""
    # Strings stay strings to the end and out of the memo, since STACK_GLOBAL takes two back.
    parts: list[bytes | str] = [pickle.PROTO + b"\x02"]
    memo: list[bytes | str] = []
    whole = source.getbuffer()
    for opcode, value, start in pickletools.genops(source):
        if opcode.name in _STRINGS:
            parts.append(str(value))
        elif opcode.name in _BYTES:
            parts.append(_constant(value))
        elif opcode.name == "MEMOIZE" and isinstance(parts[-1], str):
            memo.append(parts[-1])
        elif opcode.name == "MEMOIZE":
            index = struct.pack("<I", len(memo))
            parts.append(pickle.LONG_BINPUT + index)
            memo.append(pickle.LONG_BINGET + index)
        elif opcode.name in ("BINGET", "LONG_BINGET") and memo:
            parts.append(memo[int(str(value))])
        elif opcode.name == "STACK_GLOBAL":
            name, module = parts.pop(), parts.pop()
            parts.append(pickle.GLOBAL + f"{module!s}\n{name!s}\n".encode())
        elif opcode.name not in ("PROTO", "FRAME"):
            parts.append(bytes(whole[start : source.tell()]))
    return b"".join(_constant(part) if isinstance(part, str) else part for part in parts)


def _constant(value: Any) -> bytes:
    """The opcodes that push a string or bytes, without touching the memo."""
    return pickletools.optimize(pickle.dumps(value, 2))[2:-1]
