"""Usage: DIRECTORY PACKAGE COMMAND ARGUMENT...

Runs the command in copies of DIRECTORY, named DIRECTORY-1, DIRECTORY-2 and so on. Run N gets SIGKILL
before its Nth file system modification. The first run that completes is the last.
"""

import importlib
import itertools
import os
import shutil
import signal
import sys

directory, package, *sys.argv[1:] = sys.argv[1:]
main = importlib.import_module(package).main
importlib.import_module(f"{package}.{sys.argv[1]}")
MODIFYING_EVENTS = {"os.rename", "os.remove", "os.symlink", "os.mkdir", "os.rmdir", "os.chmod"}


def kill_at_step(step):
    modification_counter = itertools.count(1)

    def handle_audit_event(event, arguments):
        is_modification = event in MODIFYING_EVENTS or (event == "open" and arguments[2] & os.O_CREAT)
        if is_modification and next(modification_counter) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(handle_audit_event)


for step in range(1, 500):
    copy_directory = shutil.copytree(directory, f"{directory}-{step}", symlinks=True)
    if not (child_pid := os.fork()):
        os.chdir(copy_directory)
        kill_at_step(step)
        os._exit(main())
    if (status := os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])) != -signal.SIGKILL:
        sys.exit(status)
sys.exit("the command did not complete within 499 steps")
