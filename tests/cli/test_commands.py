import json
import os
import subprocess
import sys

import pytest

from tests.audit.forging import read_members
from tests.studies import append_text, invoke_cli, replace_text, run_cli_process, write_study

pytestmark = pytest.mark.usefixtures("shared_worker")


def test_the_commands_take_a_study_from_check_to_verify(tmp_path):
    study = write_study(tmp_path / "my study")
    checked = invoke_cli("check", study)
    assert "main: binary, 48 samples in 24 groups" in checked.stdout
    assert f"omicfreeze freeze '{study}'" in checked.stderr
    assert invoke_cli("run", study).returncode == 2
    freeze_id = invoke_cli("freeze", study).stdout.strip()
    run_result = invoke_cli("run", study, "--jobs", 1)
    assert (run_result.returncode, len(freeze_id)) == (0, 64)
    assert freeze_id in run_result.stdout
    assert freeze_id in (study / "results/report.html").read_text()
    assert invoke_cli("verify", study, "--expect", freeze_id).returncode == 0
    append_text(study / "results/metrics.csv", "\n")
    verified = invoke_cli("verify", study, "--json")
    assert verified.returncode == 1
    assert "results/metrics.csv" in {finding["file"] for finding in json.loads(verified.stdout)["findings"]}
    assert invoke_cli("aggregate", study).returncode == 0
    assert invoke_cli("verify", study).returncode == 0


def test_the_output_for_a_study_of_only_analyses_mentions_no_benchmark(tmp_path):
    extra_toml = '[mechanisms.axes]\nkind = "factors"\ncohort = "main"\nfactors = 2\n'
    replace_text(write_study(tmp_path, extra_toml=extra_toml) / "protocol.toml", '"binary"', '"none"')
    replace_text(tmp_path / "protocol.toml", "outcome =", "# outcome =")
    checked = invoke_cli("check", tmp_path).stdout
    assert "main: no outcome, 48 samples" in checked
    assert "Analysis axes: factors, 1 unit\nEstimated cost: about" in checked
    invoke_cli("freeze", tmp_path)
    run_result = invoke_cli("run", tmp_path, "--jobs", 1)
    assert (run_result.returncode, run_result.stdout.split()[:2]) == (0, ["Factors:", "axes."])
    assert "shared between layers" in run_result.stdout
    verified = invoke_cli("verify", tmp_path).stdout
    assert "checked: the tables of the analysis 'axes'" in verified
    invoke_cli("export", tmp_path, "--kind", "protocol", "--out", tmp_path / "deposit.zip")
    readme = read_members(tmp_path / "deposit.zip")["README.md"].decode()
    assert "| factors | 2 |" in readme
    for text in (checked, run_result.stdout, verified, readme):
        assert [word for word in ("contrast", "fold", "Bootstrap", "partition rule") if word in text] == []


def test_a_failed_unit_has_status_3_and_is_retried_after_an_amendment(tmp_path):
    analysis = '[mechanisms.trial]\nkind = "ida_simulation"\nmodels = 10\ntaxa = 20\nsamples = [50]\n'
    (tmp_path / "protocol.toml").write_text(f'title = "No cohort"\nseed = 1\ndesign.time_limit = 1e-6\n{analysis}')
    invoke_cli("freeze", tmp_path)
    run_result = invoke_cli("run", tmp_path)
    assert (run_result.returncode, invoke_cli("aggregate", tmp_path).returncode) == (3, 3)
    assert "! The analysis trial has no result" in run_result.stdout
    replace_text(tmp_path / "protocol.toml", "1e-6", "600")
    invoke_cli("amend", tmp_path, "--reason", "More time")
    assert invoke_cli("run", tmp_path).returncode == 0
    invoke_cli("export", tmp_path, "--kind", "audit", "--out", tmp_path / "audit.zip")
    verified = invoke_cli("verify", tmp_path / "audit.zip")
    assert (verified.returncode, "--mirror" in verified.stdout) == (0, False)


def test_bad_input_has_status_2_and_neither_traceback_nor_control_codes(tmp_path):
    replace_text(write_study(tmp_path) / "protocol.toml", "group =", '"group\\u001b" =')
    result = invoke_cli("check", tmp_path)
    assert result.returncode == 2
    assert "Did you mean 'group'?" in result.stderr
    assert "Traceback" not in result.stderr
    assert "\x1b" not in result.stderr


def test_failed_fits_have_status_3(tmp_path):
    write_study(tmp_path, extra_toml='[methods.mine]\nfile = "mine.py"\nobject = "Mine"\n')
    (tmp_path / "mine.py").write_text("class Mine:\n    def fit(self, *_): 1 / 0\n    def predict(self, *_): pass\n")
    invoke_cli("freeze", tmp_path)
    assert invoke_cli("run", tmp_path, "--jobs", 1).returncode == 3
    assert "ZeroDivisionError" in (tmp_path / "results/failures.csv").read_text()


def test_the_demo_writes_a_report_and_overwrites_nothing(tmp_path):
    assert run_cli_process("demo", cwd=tmp_path).returncode == 0
    assert "synthetic" in (tmp_path / "demo/results/report.html").read_text()
    protocol = (write_study(tmp_path / "mine") / "protocol.toml").read_text()
    assert invoke_cli("demo", tmp_path / "mine").returncode == 2
    assert (tmp_path / "mine/protocol.toml").read_text() == protocol


def test_an_unusable_cache_directory_names_the_environment_variable(tmp_path):
    (tmp_path / "file").touch()
    result = run_cli_process(
        "check", write_study(tmp_path), env=os.environ | {"OMICFREEZE_CACHE": str(tmp_path / "file")}
    )
    assert result.returncode == 4
    assert "Set OMICFREEZE_CACHE" in result.stderr


def test_help_imports_no_numerical_library():
    code = "import sys, omicfreeze.api, omicfreeze.cli.commands\n"
    code += "print(sorted({'numpy', 'pandas', 'pydantic'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_path_below_a_file_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    result = invoke_cli("suite", tmp_path / "file/study")
    assert (result.returncode, result.stderr.split()[1]) == (2, "[usage.path]")


def test_a_terminal_without_unicode_gets_escapes(tmp_path):
    result = run_cli_process("suite", tmp_path / "é", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, "\\xe9" in result.stdout) == (0, True)


def test_freeze_imports_neither_numba_nor_jsonschema(tmp_path):
    code = "import sys, omicfreeze; omicfreeze.freeze(sys.argv[1]); print({'numba', 'jsonschema'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, write_study(tmp_path)], text=True) == "set()\n"
