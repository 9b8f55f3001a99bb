"""Checks the directions that Cargo cannot: between the folders of a crate, and between sources."""

import re
import sys
import tomllib
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "src"
VENDOR_NAMES = re.compile(
    r"cuda|cupti|nvtx|nvidia|opencl|pocl|level.?zero|intel\b|sycl|ascend|\bcann\b|mspti|torch|inductor|onednn|gloo|nccl",
    re.IGNORECASE,
)
PATH = re.compile(r"\b((?:crate|self|super)(?:::\w+)*)(?:::\{([^;]*?)\})?")


def code_of(file: Path) -> str:
    """Returns a file without its comments and its inline tests."""
    return re.sub(r"//.*", "", file.read_text().partition("#[cfg(test)]\nmod tests {")[0])


def imported_files(file: Path, crate: Path) -> Iterator[Path]:
    own = file.parent if file.stem in ("lib", "mod") else file.with_suffix("")
    for prefix, group in PATH.findall(code_of(file)):
        for item in group.split(","):
            module = own
            for name in [*prefix.split("::"), *re.findall(r"\w+", item)]:
                if name in ("crate", "super"):
                    module = crate if name == "crate" else module.parent
                elif (module / name).is_dir() or (module / f"{name}.rs").exists():
                    module /= name
                elif name != "self":
                    break
            if "::" in prefix or group:
                yield from filter(Path.exists, (module / "lib.rs", module / "mod.rs", module.with_suffix(".rs")))


def circles(crate: Path, crates: list[Path]) -> Iterator[str]:
    imports: dict[Path, set[Path]] = {}
    for file in crate.rglob("*.rs"):
        if next(it for it in file.parents if it in crates) == crate and not file.stem.endswith("tests"):
            folders = {imported.parent for imported in imported_files(file, crate)}
            imports.setdefault(file.parent, set()).update(folders - {file.parent})
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        yield "folders import each other: " + " <- ".join(str(it.relative_to(SOURCE)) for it in error.args[1])


def faults() -> Iterator[str]:
    crates = sorted(manifest.parent for manifest in SOURCE.rglob("Cargo.toml"))
    sources = {crate.name for crate in crates if crate.parent.name == "sources"}
    for crate in crates:
        yield from circles(crate, crates)
        uses = tomllib.loads((crate / "Cargo.toml").read_text()).get("dependencies", {})
        if crate.name in sources:
            yield from (f"the source {crate.name} depends on the source {other}" for other in sources & uses.keys())
    for file in sorted((SOURCE / "recorder").rglob("*.*")):
        for name in sorted(set(VENDOR_NAMES.findall(file.read_text()))):
            yield f"{file.relative_to(SOURCE)} names a vendor or a framework: {name}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
