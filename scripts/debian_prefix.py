"""Unpack pinned Debian packages into a folder, without root, from the machine's own apt sources."""

import argparse
import subprocess
import tempfile
from pathlib import Path


def create_prefix(prefix: Path, specs: list[str], work: Path) -> None:
    # Its own lists: the machine's may be missing or stale, and only root can update them.
    lists = work / "lists"
    (lists / "partial").mkdir(parents=True)
    settings = work / "apt.conf"
    settings.write_text(
        f'Dir::State::lists "{lists}"; Dir::Cache "{work}"; APT::Sandbox::User "root";\n'
        "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n",
        encoding="utf-8",
    )
    for action in (["update"], ["download", *specs]):
        subprocess.run(["apt-get", "-qq", "--config-file", settings, *action], cwd=work, check=True)
    prefix.mkdir(parents=True)
    for package in work.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, prefix], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("specs", type=Path, help="a file with one package a line, its dependencies included")
    arguments = parser.parse_args()
    lines = arguments.specs.read_text(encoding="utf-8").splitlines()
    specs = [line for line in lines if line and not line.startswith("#")]
    with tempfile.TemporaryDirectory() as work:
        create_prefix(arguments.prefix, specs, Path(work))


if __name__ == "__main__":
    main()
