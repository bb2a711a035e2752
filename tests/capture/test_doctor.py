import os
import subprocess

from tests.support import DEADLINE_S, HANGDIAG


def doctor(folder, **variables):
    command = [*HANGDIAG, "doctor"]
    result = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, timeout=DEADLINE_S)
    assert (result.returncode, result.stderr, os.listdir(folder)) == (0, b"", [])
    text = result.stdout.decode()
    return {line.split()[0]: line.split()[1:3] for line in text.split("\n\n")[1].splitlines()[1:]}, text


def test_every_collector_works_here(tmp_path, lldb_installed):
    table, _ = doctor(tmp_path)

    assert list(table) == ["/proc", "memory", "py-spy", "elfutils", "pystack", "lldb", "probe"]
    assert all(cells == ["works", "works"] for cells in table.values()), table


def test_says_how_to_get_what_is_missing(tmp_path):
    table, text = doctor(tmp_path, PATH=os.devnull)

    assert (table["lldb"], table["elfutils"][0]) == (["missing", "missing"], "works")
    assert "`apt install lldb`" in text
    assert "`hangdiag run` gets Python and native stacks here." in text
