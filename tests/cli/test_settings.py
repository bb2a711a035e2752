import subprocess

import pytest

import hangdiag as package
from hangdiag.watch import settings
from tests.cli.jobs import assert_refused, hangdiag


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("1.5s", 1.5), ("10m", 600), ("2h", 7200), ("1h30m", 5400), ("250ms", 0.25), (".5", 0.5), (45, 45)],
)
def test_durations(text, seconds):
    assert settings.parse("stall", text, "--stall") == seconds


@pytest.mark.parametrize("text", ["soon", "", "-5", "0", "nan", "inf", "1.2.3", "5 s m", "10x", "m", True])
def test_bad_durations(text):
    with pytest.raises(settings.SettingError, match="--stall"):
        settings.parse("stall", text, "--stall")


@pytest.mark.parametrize(
    ("flags", "env", "winner"),
    [
        ([], {}, "0.01 s"),
        ([], {"HANGDIAG_TIMEOUT": "0.02"}, "0.02 s"),
        (["--timeout", "30ms"], {"HANGDIAG_TIMEOUT": "x"}, "0.03 s"),
    ],
)
def test_a_flag_beats_the_environment_which_beats_pyproject(tmp_path, flags, env, winner):
    (tmp_path / "pyproject.toml").write_text("[tool.hangdiag]\ntimeout = 0.01\nnative = 'none'\n")

    result = hangdiag("run", *flags, "--", "sleep", 1000, folder=tmp_path, env=env)

    assert result.returncode == 124
    assert f"--timeout {winner}" in result.stderr


def test_the_nearest_table_applies_and_its_paths_start_at_its_folder(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text("[tool.hangdiag]\nreport_dir = 'out'\nrules = ['a.toml']\n")
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "pyproject.toml").write_text("this is not TOML, and not ours")
    monkeypatch.chdir(tmp_path / "inner")

    assert settings.configured("report-dir") == str(tmp_path / "out")
    assert settings.configured("rules") == (str(tmp_path / "a.toml"),)
    assert settings.configured("stall") is None


def test_timeout_zero_cancels_a_configured_one(tmp_path):
    result = hangdiag("run", "--timeout", 0, "--", "sleep", 0.1, folder=tmp_path, env={"HANGDIAG_TIMEOUT": "1ms"})

    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("table", "words"),
    [("stal = 5", ["'stal'", "stall"]), ("stall = 'soon'", ["stall", "'soon'"]), ("stall =", ["not valid TOML"])],
)
def test_a_bad_table_is_named(tmp_path, table, words):
    (tmp_path / "pyproject.toml").write_text(f"[tool.hangdiag]\n{table}\n")

    assert_refused(hangdiag("run", "--", "echo", "ran", folder=tmp_path), 125, "pyproject.toml", *words)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["run", "--stall", "soon", "--", "echo", "ran"], 125, ["--stall", "1.5s"]),
        (["run", "--on-stall", "maybe", "--", "echo", "ran"], 125, ["maybe", "kill"]),
        (["run", "--progress", "(", "--", "echo", "ran"], 125, ["--progress"]),
        (["run", "--rules", "absent.toml", "--", "echo", "ran"], 125, ["absent.toml"]),
        (["run", "--stal", "5", "--", "echo", "ran"], 125, ["--stall"]),
        (["run"], 125, ["no command"]),
        (["attach", "--stall", "soon", "1"], 2, ["--stall"]),
        (["attach", "python"], 2, ["pgrep"]),
        (["attach", "0"], 2, ["not a process id"]),
        (["attach", "9" * 30], 2, ["no process"]),
        (["attach"], 2, ["PID"]),
        (["explain", "pipe-ful"], 2, ["did you mean pipe-full"]),
        (["rum"], 2, ["rum"]),
    ],
)
def test_bad_usage_gets_one_line(tmp_path, arguments, status, words):
    assert_refused(hangdiag(*arguments, folder=tmp_path), status, *words)


def test_a_bad_variable_is_named():
    assert_refused(hangdiag("run", "--", "echo", "ran", env={"HANGDIAG_PROBE": "perhaps"}), 125, "HANGDIAG_PROBE")


def test_version():
    assert hangdiag("--version").stdout == f"hangdiag {package.__version__}\n"


def test_explain_lists_the_ids_and_explains_each():
    assert "pipe-full" in hangdiag("explain").stdout
    assert "communicate" in hangdiag("explain", "pipe-full").stdout


@pytest.mark.parametrize(
    ("words", "offer"),
    [("at", "attach"), ("run --on-s", "--on-stall"), ("run --on-stall k", "kill"), ("explain pipe-f", "pipe-full")],
)
def test_shell_completion(words, offer):
    env = {"COMP_WORDS": f"hangdiag {words}", "COMP_CWORD": str(len(words.split())), "HANGDIAG_STALL": "bad"}

    result = hangdiag(env=env | {"_HANGDIAG_COMPLETE": "bash_complete"}, stderr=subprocess.STDOUT)

    assert result.stdout.splitlines() == [f"plain,{offer}"]
