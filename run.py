"""Run an example or the tests in `.venv`, which this script creates on first use.

python3 run.py digits [ARGUMENTS]    runs examples/digits.py; likewise the other examples
python3 run.py test [ARGUMENTS]      runs the quick tests; add -m slow for the others
python3 run.py FILE.py [ARGUMENTS]   runs a benchmark, or a script of your own
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
VERSION = (ROOT / ".python-version").read_text().strip()


def find_interpreter() -> str:
    """Returns the Python that TensorFlow has a build for, which may not be the running one."""
    if sys.version.startswith(f"{VERSION}."):
        return sys.executable
    return shutil.which(f"python{VERSION}") or sys.exit(
        f"gi_keras needs Python {VERSION}, and this is {sys.version.split()[0]}. "
        f"Install Python {VERSION}, and run this script with it."
    )


def install_package(extra: str) -> None:
    """Installs the package with one of its extras, unless that is done and still current."""
    stamp = VENV / f"installed-{extra}"
    expected = hashlib.sha256(VERSION.encode() + (ROOT / "setup.cfg").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == expected:
        return
    create_venv = [find_interpreter(), "-m", "venv", VENV]
    print(f"Installing into {VENV}. This takes a few minutes, once.", flush=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]"]
    if subprocess.call(create_venv, cwd=ROOT) or subprocess.call(pip, cwd=ROOT):
        sys.exit("The installation failed: see the message above.")
    stamp.write_text(expected)


def main(name: str = "", *arguments: str) -> int:
    # Hide TensorFlow's start-up log, such as that it found no GPU. Exceptions still print.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    examples = {path.stem: path for path in sorted(ROOT.glob("examples/*.py"))}
    if name == "test":
        install_package("test")
        pytest = [PYTHON, "-m", "pytest", "-n", "2", "--dist", "worksteal"]
        return subprocess.call([*pytest, *arguments], cwd=ROOT)
    script = Path(name) if name.endswith(".py") else examples.get(name)
    if script is None:
        sys.exit(f"{__doc__}\nExamples: {', '.join(examples)}")
    install_package("examples")
    return subprocess.call([PYTHON, script, *arguments])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
