"""killed.py STEPS SCRIPT ARGUMENTS...: runs a training script, and sends it SIGKILL after so many steps."""

import itertools
import os
import runpy
import signal
import sys

from torch.optim.optimizer import register_optimizer_step_post_hook

steps, last_step = itertools.count(1), int(sys.argv[1])


def count_step(*_):
    if next(steps) == last_step:
        os.kill(os.getpid(), signal.SIGKILL)


register_optimizer_step_post_hook(count_step)
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
