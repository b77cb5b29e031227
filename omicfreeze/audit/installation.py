"""Build the files that install a frozen environment: a wheel of omicfreeze, `requirements.txt` and `pylock.toml`."""

import base64
import hashlib
import io
from collections.abc import Mapping

import tomli_w

from omicfreeze.audit.archives import MEMBER_MODES, write_members
from omicfreeze.schemas.manifest import Environment
from omicfreeze.store.filesystem import hash_bytes

REQUIREMENTS_FILE, LOCK_FILE = "requirements.txt", "pylock.toml"
WHEEL_TAG = "py3-none-any"


def get_wheel_file(environment: Environment) -> str:
    return f"code/omicfreeze-{environment.omicfreeze}-{WHEEL_TAG}.whl"


def build_wheel(environment: Environment, package_files: Mapping[str, bytes]) -> bytes:
    """Return a wheel of `package_files` that requires exactly the Python and the libraries of `environment`.

    It is part of format 3: every release builds it again from a deposit's code, and compares the bytes.
    """
    directory = f"omicfreeze-{environment.omicfreeze}.dist-info"
    fields = [
        *("Metadata-Version: 2.4", "Name: omicfreeze", f"Version: {environment.omicfreeze}", "License-Expression: MIT"),
        f"Requires-Python: =={environment.python}.*",
        *(f"Requires-Dist: {requirement}" for requirement in environment.dependencies),
    ]
    texts = {
        "METADATA": fields,
        "WHEEL": ["Wheel-Version: 1.0", "Generator: omicfreeze", "Root-Is-Purelib: true", f"Tag: {WHEEL_TAG}"],
        "entry_points.txt": ["[console_scripts]", "omicfreeze = omicfreeze.cli:main"],
    }
    members = {f"omicfreeze/{name}": content for name, content in sorted(package_files.items())}
    members |= {f"{directory}/{name}": _join_lines(lines) for name, lines in texts.items()}
    records = [f"{name},sha256={_encode_digest(content)},{len(content)}" for name, content in members.items()]
    members[f"{directory}/RECORD"] = _join_lines([*records, f"{directory}/RECORD,,"])
    write_members(file := io.BytesIO(), members.items(), MEMBER_MODES["protocol"])
    return file.getvalue()


def _join_lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _encode_digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def render_installation_files(environment: Environment, wheel: bytes) -> dict[str, bytes]:
    """Return `requirements.txt` and `pylock.toml` by name.

    A package of a lock file needs the address or the digest of a file, and an installation records neither. The lock
    therefore has one package, `wheel`, whose metadata pins the libraries. Both files are part of format 3.
    """
    path = get_wheel_file(environment)
    instruction = f"# With Python {environment.python}, in this directory: pip install"
    wheels = [{"path": path, "size": len(wheel), "hashes": {"sha256": hash_bytes(wheel)}}]
    lock = {
        "lock-version": "1.0",
        "requires-python": f"=={environment.python}.*",
        "created-by": "omicfreeze",
        "packages": [{"name": "omicfreeze", "version": environment.omicfreeze, "wheels": wheels}],
        "tool": {"omicfreeze": {"dependencies": environment.dependencies}},
    }
    return {
        REQUIREMENTS_FILE: _join_lines(
            [f"{instruction} -r {REQUIREMENTS_FILE}", f"./{path}", *environment.dependencies]
        ),
        LOCK_FILE: f"{instruction} --no-require-hashes -r {LOCK_FILE}\n{tomli_w.dumps(lock)}".encode(),
    }
