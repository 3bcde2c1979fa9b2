import os
import subprocess
import sys


def test_pipelines_are_freed_and_the_interpreter_exits(pack, pytestconfig, tmp_path):
    command = [sys.executable, "-m", "tests.fn.lifetimes", pack]
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(pytestconfig.rootpath)]))
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout) == (0, "reached the end\n"), done.stderr
    assert "Traceback" not in done.stderr
