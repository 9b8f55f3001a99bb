"""Launches from modules that change, or come to be, at different moments of the run."""

import ctypes
import importlib
import os
import pathlib
import sys

TEMPLATE = "def call(launch):\n    launch()  # {}\n"
GENERATED_BY_INDUCTOR = "c" + "a" * 51


class Launch(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t), ("kernel", ctypes.c_char_p), ("rest", ctypes.c_size_t * 3)]


class Samples(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_uint64) for name in ("size", "count", "offset")),
        ("file", ctypes.c_char_p),
        ("line", ctypes.c_uint64),
        ("rest", ctypes.c_size_t * 2),
    ]


def launch():
    """The kernel has lines in two files of Python, as one of Triton's has."""
    description, ticket = Launch(ctypes.sizeof(Launch), b"work"), ctypes.c_uint64()
    assert library.aiflame_add_launch(ctypes.byref(description), ctypes.byref(ticket)) == 0
    for name in ("kernel_kept.py", "kernel_edited.py"):
        samples = Samples(ctypes.sizeof(Samples), 1, 0, os.fsencode(os.path.abspath(name)), 2)
        assert library.aiflame_add_samples(ticket, ctypes.byref(samples)) == 0


def write(name, text):
    pathlib.Path(f"{name}.py").write_text(TEMPLATE.format(text))
    importlib.invalidate_caches()


sys.path[:0] = [os.getcwd(), *map(os.path.abspath, ["current", "project", "release"])]
sys.dont_write_bytecode = True
write("generated", "generated as it ran")
write(GENERATED_BY_INDUCTOR, "inductor as it ran")
names = ["untouched", "edited_early", "replaced", "relinked", "edited_late", "generated", GENERATED_BY_INDUCTOR]
names += ["linked_twice", "swapped"]
modules = [importlib.import_module(name) for name in names]

write("edited_early", "edited_early afterwards")
write("kernel_edited", "kernel_edited afterwards")
os.replace("older.py", "replaced.py")
os.symlink("next", "link")
os.replace("link", "current")
os.rename("release", "old_release")
os.rename("new_release", "release")
# A child that loads the library only now still runs what its parent loaded.
if sys.argv[2] == "fork" and (child := os.fork()):
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

library = ctypes.CDLL(sys.argv[1])
assert library.aiflame_start(None) == 0
for module in modules:
    module.call(launch)
assert library.aiflame_stop() == 0
write("edited_late", "edited_late afterwards")
