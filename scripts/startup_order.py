"""Prints cbindings/startup.ld, from the functions that Valgrind sees the library run in processes that never launch."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HEADER = """\
/* Keeps the code that every process runs together, because each scattered function costs a page fault.
   A name that is out of date only loses that gain. `make startup-order` writes this file. */
SECTIONS {
  .text.at_load : {"""
FOOTER = "  }\n} INSERT BEFORE .text;"
# The parts of a mangled name that change from build to build, in Rust's legacy scheme and in v0.
HASH = re.compile(r"17h[0-9a-f]{16}E.*|(?<=C)s[0-9A-Za-z]+?_(?=\d)|(?<=B)[0-9A-Za-z]{0,2}_|\.llvm\.\d+")


def functions_run(library: Path, command: list[str]) -> Iterator[str]:
    with tempfile.NamedTemporaryFile("r") as profile:
        options = ["--quiet", "--demangle=no", "--compress-strings=no", "--separate-recs=1", "--trace-children=yes"]
        valgrind = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={profile.name}", *options]
        subprocess.run([*valgrind, *command], check=True)
        is_ours = False
        for line in profile:
            key, _, value = line.rstrip().partition("=")
            if key == "ob":
                is_ours = value == str(library)
            elif key == "fn" and is_ours and not value.startswith("0x"):
                yield value


def main(library: str, python: str) -> None:
    path = Path(library).resolve()
    # With LD_PRELOAD, Valgrind's own launcher becomes the root of the run. This variable too makes the library start one.
    as_root = ["env", f"CUDA_INJECTION64_PATH={path}", "ld.so", "--preload", str(path)]
    as_child = ["env", f"LD_PRELOAD={path}"]
    commands = [[*as_root, python, "-c", "pass"], [*as_child, "/bin/true"]]
    names = {name for command in commands for name in functions_run(path, command)}
    patterns = sorted({HASH.sub("*", name) for name in names})
    print(HEADER, *(f"    *(.text*.{pattern})" for pattern in patterns), FOOTER, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
