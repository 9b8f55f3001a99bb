"""Puts the command and the library into the wheel."""

import json
import os
import platform
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NO_CARGO = "building aiflame from source needs Rust 1.94 or later (https://rustup.rs); its wheel does not"
PACKAGES = ["--package=aiflame", "--package=aiflame-cbindings"]


class WheelHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # `make dist` has built them against an old C library, and names the platform that this makes.
        built = Path(os.environ.get("AIFLAME_WHEEL_BUILD") or self.build_with_cargo())
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + os.environ.get("AIFLAME_WHEEL_PLATFORM", f"linux_{platform.machine()}")
        build_data["force_include"][str(built / "libaiflame.so")] = "aiflame/libaiflame.so"
        build_data["shared_scripts"][str(built / "aiflame")] = "aiflame"

    def build_with_cargo(self) -> Path:
        if not shutil.which("cargo"):
            raise RuntimeError(NO_CARGO)
        subprocess.run(["cargo", "build", "--release", "--locked", *PACKAGES], cwd=self.root, check=True)
        metadata = subprocess.check_output(["cargo", "metadata", "--format-version=1", "--no-deps"], cwd=self.root)
        return Path(json.loads(metadata)["target_directory"], "release")
