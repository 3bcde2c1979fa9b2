import subprocess
import sys


def test_pipelines_are_freed_and_the_interpreter_exits(pack, pytestconfig):
    command = [sys.executable, "-m", "tests.fn.lifetimes", pack]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "reached the end\n"), done.stderr
    assert "Traceback" not in done.stderr
