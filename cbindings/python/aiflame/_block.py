"""Records a block of code."""

from __future__ import annotations

import contextlib
import opcode
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Literal

from . import _library
from ._cells import name_cells
from ._errors import Error
from ._inputs import Inputs, Scratch, copy_recordings, recordings_in
from ._run import Run

_RECORDING_NAME = re.compile(r"(?P<host>.*)-(?P<pid>\d+)-(?P<start_ms>\d+)(\.aiflame|-host\.samples)")
_FORKED_SUFFIX = ".forked"

# This is the folder of the block that is recording for a result.
_open_result: Path | None = None


def _note_fork() -> None:
    """A child that is forked in a block has files of its own, which belong to the block's result."""
    if _open_result:
        with contextlib.suppress(OSError):
            (_open_result / f"{os.getpid()}{_FORKED_SUFFIX}").touch()


os.register_at_fork(after_in_child=_note_fork)


def _discards_result(caller: FrameType) -> bool:
    """Tells whether the caller's next instruction drops what we return, as a `with` that has no `as` does."""
    following = (opcode.opname[code] for code in caller.f_code.co_code[caller.f_lasti + 2 :: 2])
    return next((name for name in following if name != "CACHE"), None) == "POP_TOP"


def _files_of_block(recording: Path, pids: set[int]) -> list[Path]:
    """Returns the files that these processes began since the block's recording. Other ranks may share the folder."""
    own = _RECORDING_NAME.fullmatch(recording.name)
    assert own, "the library names its recordings so"
    names = {path: _RECORDING_NAME.fullmatch(path.name) for path in recordings_in(recording.parent)}
    return [
        path
        for path, name in names.items()
        if name and name["host"] == own["host"] and int(name["pid"]) in pids
        if int(name["start_ms"]) >= int(own["start_ms"])
    ]


class _Result:
    """Gives a run the files of its block. They are copied, because the run folder goes on changing."""

    def __init__(self) -> None:
        self.run = Run("the block is still recording. Its result is there once it has ended")
        self.scratch = Scratch()
        self._pid = os.getpid()

    def collect(self) -> None:
        if os.getpid() != self._pid:
            self.run._inputs = "the result belongs to the process that began the block"
            return
        folder, recording = self.scratch.path, _library.recording_path()
        try:
            pids = {self._pid, *(int(path.stem) for path in folder.glob(f"*{_FORKED_SUFFIX}"))}
            copy_recordings({recording, *_files_of_block(recording, pids)}, folder)
        except OSError as error:
            self.run._inputs = f"cannot copy the block's recording to {folder}: {error}"
        else:
            self.run._inputs = Inputs([folder], [self.scratch])


class Block(contextlib.ContextDecorator):
    def __init__(self, options: Mapping[str, object]) -> None:
        self._options = options
        self._result: _Result | None = None

    def __enter__(self) -> Run:
        global _open_result
        # A result needs files of its own. A block in a loop must not pay for those if nobody can see its result.
        result = None if _discards_result(sys._getframe(1)) else _Result()
        name_cells()
        _library.start(self._options, apart=result is not None)
        self._result = result
        if result is None:
            return Run("the block has no result. Write `with aiflame.profile() as run`")
        _open_result = result.scratch.path
        return result.run

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        global _open_result
        result, self._result, _open_result = self._result, None, None
        try:
            name_cells()
        finally:
            code = _library.stop(apart=result is not None)
        try:
            # In a forked child, the window may have closed by itself.
            if code != _library.WRONG_STATE:
                _library.check(code)
        except (Error, ValueError):
            # The block's own exception matters more than one of ours.
            if kind is None:
                raise
        finally:
            if result:
                result.collect()


def profile(
    output: str | os.PathLike[str] | None = None,
    *,
    start: Literal["auto", "manual"] | None = None,
    delay: float | None = None,
    duration: float | None = None,
    backends: str | Sequence[str] | None = None,
    cupti: str | os.PathLike[str] | None = None,
    sampling: Literal["off", "low", "high"] | None = None,
    kernel_lines: Literal["auto", "on", "off"] | None = None,
    timeline_mb: int | None = None,
    log: Literal["quiet", "info", "debug"] | None = None,
    pytorch: Literal["on", "off", "shapes"] | None = None,
    mspti: Literal["auto", "off"] | None = None,
    host_sampling: Literal["on", "off"] | None = None,
    overhead: float | Literal["off"] | None = None,
) -> Block:
    """Records the block, and draws flamegraph.svg in the folder `output`.

    The options are those of `aiflame record`; None leaves one to its variable, or else the default.
    Blocks that share a folder add up in it. `with profile() as run` gives the result of this block alone.
    """
    if backends is not None and not isinstance(backends, str):
        backends = ",".join(backends)
    return Block(dict(locals()))
