"""Makes each storage operation of each job go wrong in turn, and checks that nothing is lost.

    python benchmarks/soak.py [--stores disk bucket] [--jobs ingest gc] [--kills 5] [--errors 20]

A job runs from a prepared workspace and meets one fault. Then:

- it has succeeded, been killed, or failed with an error that the command prints plainly;
- the serving folder holds, whole, what it did before the job or what it does after it;
- if the job said that it succeeded, the workspace is already as an undisturbed run leaves it;
- a rerun in another process leaves it so, and `doctor` has neither a problem nor a warning.

Exits with 1 if any of that is untrue.
"""

import argparse
import gc
import logging
import multiprocessing
import os
import pkgutil
import random
import re
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from importlib import import_module
from pathlib import Path

# A process that has started threads cannot be forked safely.
os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"], "1")
sys.path.insert(0, str(Path(__file__).parents[1]))

from faults.bucket import Bucket
from faults.content import content, networks, served
from faults.disk import Disk
from faults.injection import Fault
from faults.jobs import JOBS, prepare

import sorl_data
from sorl_data.errors import SorlError
from sorl_data.registry.publishing import serving_folder
from sorl_data.upkeep import examine

KINDS = ("kill", "fail", "timeout")
STORES = ("disk", "bucket")
_PATIENCE_SECONDS = 300


class Worker:
    """Calls functions in a process of its own, which is forked anew when it has been killed."""

    def __init__(self):
        self._process = None

    def __call__(self, function, *arguments):
        """Returns what `function` does, or None if the process is killed."""
        if self._process is None:
            self._pipe, theirs = multiprocessing.Pipe()
            forking = multiprocessing.get_context("fork")
            self._process = forking.Process(target=self._work, args=[theirs], daemon=True)
            self._process.start()
            theirs.close()
        self._pipe.send((function, arguments))
        if not self._pipe.poll(_PATIENCE_SECONDS):
            raise TimeoutError(f"{function.__name__}{arguments} hangs.")
        try:
            return self._pipe.recv()
        except EOFError:
            self._process.join()
            assert self._process.exitcode == -signal.SIGKILL, self._process.exitcode
            self._process = None
            return None

    @staticmethod
    def _work(pipe):
        while True:
            function, arguments = pipe.recv()
            pipe.send(function(*arguments))


def attempt(store, job, fault):
    """Runs the job. Returns how it ended, and its storage operations."""
    with store.faulty(fault) as operations:
        try:
            JOBS[job](store.open())
            ending = "succeeded"
        except (SorlError, OSError):
            ending = "failed"
        except Exception:
            ending = traceback.format_exc(limit=-4)
    return ending, operations()


def look(store, job, workspace=None):
    return (networks if job == "restoration" else content)(workspace or store.open())


def recover(store, job, ending, before, after):
    """Reruns the job. Returns all that is wrong."""
    wrong = [] if ending in ("succeeded", "failed", "killed") else [f"It crashed: {ending}"]
    try:
        workspace = store.open()
        if "serving" in before:
            serving = served(serving_folder(workspace))
            if serving not in (before["serving"], after["serving"]):
                wrong.append(f"Bidders got {serving}.")
        if ending == "succeeded":
            wrong += differences(
                "It said that it succeeded, but", look(store, job, workspace), after
            )
        JOBS[job](workspace)
        wrong += differences("After the rerun,", look(store, job, workspace), after)
        wrong += [f"doctor: {each.finding}" for each in examine(workspace) if each.state != "ok"]
    except Exception:
        wrong.append(f"The rerun failed: {traceback.format_exc(limit=-4)}")
    return wrong


def differences(when, found, expected):
    return [
        f"{when} {name} is {found.get(name)}, not {expected.get(name)}."
        for name in sorted(found.keys() | expected.keys())
        if found.get(name) != expected.get(name)
    ]


def faults_for(operations, given, draw):
    """Every kind of fault at every write and a failure at every read, or a draw from them.

    A kill at a read leaves what a kill at the next write does, and a read that times out fails.
    """
    writes = [at for at, operation in enumerate(operations) if operation.writes]
    kills = [Fault("kill", at) for at in writes]
    errors = [Fault("fail", at) for at in range(len(operations))]
    errors += [Fault("timeout", at) for at in writes]

    def drawn(faults, most):
        """One of each sort comes before a second of any, or rereading the history would be most."""
        seen, ranked = Counter(), []
        for fault in draw.sample(faults, len(faults)):
            name, path, _ = operations[fault.at]
            sort = fault.kind, name, re.sub(r"[0-9a-f]{8,}|\d+", "", path)
            ranked.append((seen[sort], len(ranked), fault))
            seen[sort] += 1
        return [fault for *_, fault in sorted(ranked)[:most]]

    return drawn(kills, given.kills) + drawn(errors, given.errors)


def soak(store, job, given, victim, checker):
    """Prints what went wrong and a line of counts, and returns the counts."""
    started, counts = time.monotonic(), Counter()
    store.restore(job)
    before = checker(look, store, job)
    ending, operations = victim(attempt, store, job, None)
    after = checker(look, store, job)
    assert ending == "succeeded" and after != before, f"Undisturbed, {job} did nothing: {ending}"
    for fault in faults_for(operations, given, random.Random(f"{given.seed} {store.name} {job}")):
        store.restore(job)
        ending, made = victim(attempt, store, job, fault) or ("killed", operations)
        if ending == "killed":
            store.after_kill()
        if fault.at >= len(made):
            continue  # This run was shorter, and the fault never struck.
        wrong = checker(recover, store, job, ending, before, after)
        counts.update([fault.kind, "faults"] + ["wrong"] * bool(wrong))
        for finding in wrong:
            name, path, _ = made[fault.at]
            print(
                f"WRONG {store.name} {job}, {fault.kind} at {fault.at} ({name} {path}): {finding}"
            )
    writes = sum(operation.writes for operation in operations)
    cells = [store.name, job, writes, len(operations) - writes]
    cells += [*(counts[name] for name in (*KINDS, "wrong")), round(time.monotonic() - started)]
    print("|", " | ".join(map(str, cells)), "|")
    return counts


def import_ahead(jobs):
    """Imports what the jobs would, so that a new fork need not."""
    packages = ["ingest", "registry", "replay"]
    if {"training", "review", "withdrawal"} & set(jobs):
        import_module("torch._dynamo")
        packages += ["impact", "learn", "nightly", "rollout"]
    for package in packages:
        for module in pkgutil.iter_modules([str(Path(sorl_data.__file__).with_name(package))]):
            import_module(f"sorl_data.{package}.{module.name}")
    gc.freeze()  # A fork that went through all these objects would have to copy them.


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    for name, meaning in {"--kills": "kills", "--errors": "failures and timeouts"}.items():
        told = f"Draw at most this many {meaning} for each job. Default: all."
        parser.add_argument(name, type=int, default=sys.maxsize, help=told)
    parser.add_argument("--seed", type=int, default=0, help="Seeds the logs and the draws.")
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    logging.getLogger("sorl_data").addHandler(logging.NullHandler())
    import_ahead(given.jobs)
    total, victim, checker = Counter(), Worker(), Worker()
    with tempfile.TemporaryDirectory() as folder:
        disk = Disk(Path(folder).resolve())
        bucket = Bucket(Path(folder)) if "bucket" in given.stores else None
        print("| Store | Job | Writes | Reads | Killed | Failed | Timed out | Wrong | Seconds |")
        for job in given.jobs:
            checker(prepare, disk, bucket, job, given.seed)
            if "disk" in given.stores:
                total += soak(disk, job, given, victim, checker)
            if bucket:
                total += soak(bucket, job, given, victim, checker)
    print(f"{total['faults']:,} faults, of which {total['wrong']:,} ended wrongly.")
    sys.exit(bool(total["wrong"]))


if __name__ == "__main__":
    main()
