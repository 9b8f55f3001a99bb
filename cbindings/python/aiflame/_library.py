"""Loads libaiflame.so, which arms the profiler, and declares what the module calls in it."""

import ctypes
import os
from collections.abc import Mapping
from pathlib import Path

from ._errors import Error
from ._locations import LIBRARY_NAME, find_library

INVALID_ARGUMENT, WRONG_STATE = 1, 2
# These are the fields of `aiflame_config`, in their order.
OPTIONS = (
    *("output", "start", "delay", "duration", "backends", "cupti", "sampling", "kernel_lines"),
    *("timeline_mb", "log", "pytorch", "mspti", "host_sampling", "overhead"),
)


def _open() -> ctypes.CDLL:
    try:
        # Under `aiflame record`, which may be of another installation. Two copies would both record.
        return ctypes.CDLL(f"{LIBRARY_NAME}.1", os.RTLD_NOLOAD)
    except OSError:
        # Global, so that it hears of PyTorch being loaded later.
        return ctypes.CDLL(str(find_library()), os.RTLD_GLOBAL)


library = _open()
library.aiflame_last_error.restype = library.aiflame_version.restype = ctypes.c_char_p
version: str = library.aiflame_version().decode()


class _Config(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t)] + [(option, ctypes.c_char_p) for option in OPTIONS]


def _option_text(value: object) -> bytes | None:
    if value is None:
        return None
    text = os.fsencode(value if isinstance(value, (bytes, os.PathLike)) else str(value))
    if b"\0" in text:
        raise ValueError(f"an option holds a zero byte: {value!r}")
    return text


def check(code: int) -> None:
    if code:
        raise (ValueError if code == INVALID_ARGUMENT else Error)(library.aiflame_last_error().decode())


def start(options: Mapping[str, object], *, apart: bool) -> None:
    """Starts the recording. If `apart` is set, it begins new files in the run folder."""
    config = _Config(ctypes.sizeof(_Config), *(_option_text(options[option]) for option in OPTIONS))
    check((library.aiflame_python_start_apart if apart else library.aiflame_start)(ctypes.byref(config)))


def stop(*, apart: bool) -> int:
    """Stops the recording, and returns a code for `check`."""
    code: int = (library.aiflame_python_stop_apart if apart else library.aiflame_stop)()
    return code


def recording_path() -> Path:
    """Returns the path of this process's present recording."""
    paths: list[bytes] = []
    receiver = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
    library.aiflame_python_recording_path(receiver(lambda text, length: paths.append(ctypes.string_at(text, length))))
    return Path(os.fsdecode(paths[0]))
