"""A deposit installs the frozen omicfreeze and its libraries, and `run` says how to rebuild them."""

import base64
import csv
import hashlib
import io
import re
import shlex
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.pylock import Pylock
from packaging.requirements import Requirement

import omicfreeze
from omicfreeze import dependencies, env
from omicfreeze.audit.deposit import CODE_PREFIX
from omicfreeze.store import layout
from omicfreeze.store.sealed import Freeze
from tests.audit.forging import get_findings, read_members, repack_archive
from tests.studies import append_text, get_finding_codes, invoke_cli, write_study

WHEEL = f"code/omicfreeze-{omicfreeze.__version__}-py3-none-any.whl"


@pytest.fixture(scope="module")
def deposit(plain):
    return read_members(plain.parent / "before.zip")


def write_distribution(directory, name, version, *requirements):
    (path := directory / f"{name}-{version}.dist-info").mkdir()
    fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requirements)]
    (path / "METADATA").write_text("\n".join(["Metadata-Version: 2.1", *fields, ""]))


def test_the_direct_dependencies_are_those_of_pyproject():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert set(dependencies.DIRECT_DEPENDENCIES) == {Requirement(text).name for text in project["dependencies"]}


def test_pins_follow_extras_markers_and_cycles(tmp_path, monkeypatch):
    platform = f'sys_platform == "{sys.platform}"'
    requirements = [
        "ex_b[fast]>=1",
        f"ex_c ; {platform}",
        'ex_unused ; os_name == "none"',
        "ex_absent",
        "ex_bad (>=1.*",
    ]
    write_distribution(tmp_path, "ex_a", "1.0", *requirements)
    write_distribution(tmp_path, "ex_b", "2.0", 'ex_d ; extra == "fast"', 'ex_unused ; extra == "docs"', "ex_a")
    write_distribution(tmp_path, "ex_c", "3.0", "ex_e", "ex_d")
    for name in ("ex_d", "ex_e", "ex_unused"):
        write_distribution(tmp_path, name, "4.0")
    monkeypatch.syspath_prepend(tmp_path)
    pins = [pin for pin in dependencies.pin_dependencies(["Ex_A"]) if pin.startswith("ex-")]
    assert pins == ["ex-a==1.0", "ex-b==2.0", f"ex-c==3.0 ; ({platform})", "ex-d==4.0", f"ex-e==4.0 ; ({platform})"]


def test_the_requirements_pin_indirect_libraries_and_name_no_address(deposit):
    _, wheel, *pins = deposit["requirements.txt"].decode().splitlines()
    assert wheel == f"./{WHEEL}"
    versions = {each.name: str(each.specifier) for each in map(Requirement, pins)}
    assert versions == {name: f"=={metadata.version(name)}" for name in versions}
    assert versions.keys() > {*env.LIBRARIES, "pydantic-core", "markupsafe", "certifi"}
    assert "pytest" not in versions
    assert not re.search(rb"://|[\s\"]/|index", deposit["requirements.txt"] + deposit["pylock.toml"])


def test_the_lock_file_selects_a_wheel_that_pins_the_same_libraries(deposit):
    ((_, source),) = Pylock.from_dict(tomllib.loads(deposit["pylock.toml"].decode())).select()
    assert source.hashes == {"sha256": hashlib.sha256(deposit[source.path]).hexdigest()}
    wheel = read_members(io.BytesIO(deposit[source.path]))
    directory = f"omicfreeze-{omicfreeze.__version__}.dist-info"
    required = re.findall("Requires-Dist: (.*)", wheel[f"{directory}/METADATA"].decode())
    assert required == deposit["requirements.txt"].decode().splitlines()[2:]
    *records, _ = csv.reader(wheel.pop(f"{directory}/RECORD").decode().splitlines())
    assert {name: base64.urlsafe_b64decode(digest[7:] + "=") for name, digest, _ in records} == {
        name: hashlib.sha256(content).digest() for name, content in wheel.items()
    }


def test_pip_installs_the_wheel_as_the_frozen_release(deposit, plain, tmp_path):
    (wheel := tmp_path / Path(WHEEL).name).write_bytes(deposit[WHEEL])
    options = ["--isolated", "--no-index", "--no-deps", "--no-compile", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, wheel], check=True, capture_output=True)
    frozen = Freeze.from_directory(plain).manifest.environment
    assert env.get_package_digest(tmp_path / "site/omicfreeze") == frozen.package
    assert "from omicfreeze.cli import main" in (tmp_path / "site/bin/omicfreeze").read_text()


@pytest.mark.parametrize("name", [WHEEL, "requirements.txt", "pylock.toml"])
def test_every_release_finds_a_forged_installation_file(deposit, tmp_path, monkeypatch, name):
    monkeypatch.setattr(env, "is_installed_release", lambda _: False)
    forged = repack_archive(tmp_path / "forged.zip", deposit | {name: deposit[name] + b"\n"})
    assert get_findings(forged) == {("deposit.wheel", name)}


def test_a_deposit_without_its_wheel_does_not_verify(deposit, tmp_path):
    members = {name: content for name, content in deposit.items() if name != WHEEL}
    assert get_findings(repack_archive(tmp_path / "forged.zip", members)) == {("deposit.wheel", WHEEL)}


def test_the_libraries_of_a_plugin_are_pinned_with_their_dependencies(tmp_path):
    write_study(tmp_path, extra_toml='[methods.custom]\nfile = "custom.py"\nobject = "Custom"\n')
    methods = "    def fit(self, layers, y, context): ...\n    def predict(self, layers): ...\n"
    (tmp_path / "custom.py").write_text(f"import pytest\nclass Custom:\n{methods}")
    omicfreeze.freeze(tmp_path)
    pins = Freeze.from_directory(tmp_path).manifest.environment.dependencies
    assert {f"{name}=={metadata.version(name)}" for name in ("pytest", "pluggy")} < set(pins)
    append_text(tmp_path / "custom.py", "# edited\n")
    with pytest.raises(omicfreeze.IntegrityError) as raised:
        omicfreeze.run(tmp_path)
    assert get_finding_codes(raised) == {"drift.method", "amend.needed"}


@pytest.mark.parametrize("is_same_release", [True, False])
def test_run_refuses_another_library_with_the_rebuild_command(tmp_path, monkeypatch, is_same_release):
    omicfreeze.freeze(study := write_study(tmp_path / "study"))
    frozen_pin = f"numpy=={metadata.version('numpy')}"
    monkeypatch.chdir(study)
    omicfreeze.export(".", kind="protocol", out="deposit.zip")
    write_distribution(tmp_path, "numpy", "99.0")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(env, "is_installed_release", lambda _: is_same_release)
    with pytest.raises(omicfreeze.IntegrityError) as raised:
        omicfreeze.run(study)
    assert get_finding_codes(raised) == {"drift.library", "env.rebuild", "amend.needed"}
    create, *exports, unpack, install = map(shlex.split, raised.value.findings[1].message.splitlines()[1].split("&&"))
    assert create[0] == "python{}.{}".format(*sys.version_info)
    assert [invoke_cli(*export[1:]).returncode for export in exports] == [0] * is_same_release
    subprocess.run([sys.executable, *unpack[1:]], check=True)
    assert install[0] == f"{create[-1]}/bin/python"
    assert Path(install[install.index("--") + 1]).is_file()
    assert frozen_pin in install


def test_an_unpacked_deposit_says_how_to_replay_it(deposit, tmp_path):
    for name in (name for name in deposit if not name.startswith(CODE_PREFIX)):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_bytes(deposit[name])
    with pytest.raises(omicfreeze.InputError, match="copy its protocol to a new directory"):
        omicfreeze.run(tmp_path)
    assert not (tmp_path / layout.WORK_DIRECTORY).exists()
