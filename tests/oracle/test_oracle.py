import subprocess
import sys

from tests.oracles import ROOT


def test_generated_classes_agree_with_the_reference():
    """In a process of its own, which has two devices. The seed is one that takes many routes."""
    command = [sys.executable, "-m", "tests.oracle", "--seed", "43", "--trials", "11"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
