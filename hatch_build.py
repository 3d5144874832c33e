"""Compiles the text kernel, for Hatchling. Run it to compile again in a clone, after a change.

It takes the system's C++ compiler (or the one in CXX) if that is recent enough, and else Zig's,
which then becomes a requirement of the build.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

ROOT = Path(__file__).parent
LIBRARY = Path("etlrelay/formats/text/native/kernel.library")
SOURCE = ROOT / LIBRARY.with_suffix(".cpp")
ZIGLANG = "ziglang>=0.15"  # the first whose C++ library reads floats
ZIG = [sys.executable, "-m", "ziglang", "c++", "-mcpu=baseline", "-w", "-s"]
# A fused multiply and add would round otherwise than the checks of floats assume.
FLAGS = ["-std=c++17", "-O3", "-ffp-contract=off", "-shared", "-fPIC", "-fvisibility=hidden"]
# pyarrow loads the C++ library first, and may find an older one than the compiler's.
OWN_RUNTIME = ["-static-libstdc++", "-Wl,--exclude-libs,ALL"] * (sys.platform == "linux")
PROBE = """
#include <charconv>
void probe(char* text, double& value) {
  std::from_chars(text, std::to_chars(text, text + 9, value).ptr, value);
}
"""


@cache
def system_compiler() -> list[str] | None:
    if sys.platform == "win32":  # where a library would need its compiler's own beside it
        return None
    command = [*shlex.split(os.environ.get("CXX", "c++")), *OWN_RUNTIME]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.cpp").write_text(PROBE)
        try:
            probe = [*command, *FLAGS, "probe.cpp", "-o", "probe"]
            subprocess.run(probe, cwd=folder, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            return None
    return command


def compile_kernel(target: Path, command: list[str] | None = None) -> None:
    # Moved into place, since a running program may have the old file open.
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        compiler = command or system_compiler() or ZIG
        subprocess.run([*compiler, *FLAGS, SOURCE, "-o", draft], check=True)
        draft.replace(target)


class KernelHook(BuildHookInterface):
    def dependencies(self):
        return [] if system_compiler() else [ZIGLANG]

    def initialize(self, version, build_data):
        # In place even for a wheel, since Python started in a clone imports the clone's code.
        compile_kernel(ROOT / LIBRARY)
        if version == "editable":
            return
        # It is made for this system, and promises nothing about an older Linux.
        platform = next(tag for tag in platform_tags() if not tag.startswith(("many", "musl")))
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
        build_data["force_include"][str(ROOT / LIBRARY)] = LIBRARY.as_posix()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", type=Path, default=ROOT / LIBRARY)
    parser.add_argument("--compiler", type=shlex.split, help="a command, with any flags of its own")
    arguments = parser.parse_args()
    compile_kernel(arguments.target, arguments.compiler)
