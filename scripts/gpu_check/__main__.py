"""Check and time jaxrc on a GPU, within eight minutes, and write the results to a folder.

The status is 0 if every step passes, 1 if one does not, and 2 if there is no GPU that works.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpu_check.steps import MOST_BYTES, REHEARSAL_SHARES, ROOT, STEPS, Check, machine

SECONDS = 465  # which leaves time to end the last step within eight minutes
GRACE = 5  # between asking a step to stop and killing it
REHEARSAL = "REHEARSAL: a CPU stood in for the card. None of this is a measurement of a GPU.\n"
FILES = ("summary.txt", "bench.json", "profile.json.gz", *(f"{name}.txt" for name in STEPS))


def main() -> int:
    """Run the steps in order. Time that one leaves is shared among those after it."""
    end, given = time.monotonic() + SECONDS, parser().parse_args()
    names = [name for name in STEPS if name in (given.only or STEPS)]
    shares = {name: step.share for name, step in STEPS.items()}
    shares |= REHEARSAL_SHARES if given.rehearse else {}
    folder, label = given.folder.resolve(), REHEARSAL * given.rehearse
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in FILES:
            (folder / name).unlink(missing_ok=True)
        (summary := folder / "summary.txt").write_text(label, "utf-8")
    except OSError as error:
        parser().error(f"cannot write to {folder}: {error.strerror}")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    os.environ |= environment(given.rehearse)
    if run(machine(given.rehearse), summary, 90) != 0:
        with summary.open("a", encoding="utf-8") as file:
            print("No GPU that works was found, so nothing was checked.", file=file)
        print(summary.read_text("utf-8", "replace"), end="", file=sys.stderr)
        return 2
    head, rows = summary.read_text("utf-8", "replace"), dict.fromkeys(names, "NOT RUN")
    print(head, end="", flush=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(KeyboardInterrupt):
        check = Check(folder, Path(scratch), given.rehearse)
        for index, name in enumerate(names):
            step, log, start = STEPS[name], folder / f"{name}.txt", time.monotonic()
            seconds = (end - start) * shares[name] / sum(map(shares.get, names[index:]))
            print(f"{name}: at most {seconds:.0f} s, into {log}", flush=True)
            log.write_text(label, "utf-8")
            rows[name] = "STOPPED"
            try:
                status = run(step.command(check, seconds - 2 * GRACE), log, seconds)
                sound, note = step.finding(check, log.read_text("utf-8", "replace"))
            except Exception as error:
                status, sound, note = 1, False, repr(error)
            verdict = "OUT OF TIME" if status is None else "FAILED" if status or not sound else "ok"
            rows[name] = f"{verdict:12}{time.monotonic() - start:4.0f} s  {note}"
            summary.write_text(head + table(rows), "utf-8")
    summary.write_text(head + table(rows), "utf-8")
    print(table(rows) + label, end="")
    return int(not all(row.startswith("ok") for row in rows.values()))


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(prog="check_gpu.sh", description=__doc__)
    made.add_argument("folder", type=Path, help="Where the results go. It is made if need be.")
    made.add_argument(
        "--only", action="append", choices=STEPS, help="Give all the time to this step. Repeatable."
    )
    made.add_argument(
        "--rehearse", action="store_true", help="Let the CPU stand in for a card, at small sizes."
    )
    return made


def environment(rehearse: bool) -> dict[str, str]:
    return {
        "JAX_PLATFORMS": "cpu" if rehearse else "cuda,cpu",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or the first process takes 75% of the card
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # an image's plugins may warn, which fails the tests
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "PYTHONDONTWRITEBYTECODE": "",  # dozens of processes import JAX and PyTorch
    }


def run(command: list[str], log: Path, seconds: float) -> int | None:
    """The command's status, or None if it ran out of time. Nothing that it started is left."""

    def send(number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)

    with log.open("ab") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        process = subprocess.Popen(command, cwd=ROOT, start_new_session=True, **streams)
    try:
        return process.wait(max(seconds - GRACE, 0))
    except subprocess.TimeoutExpired:
        return None
    finally:
        send(signal.SIGINT)  # on which pytest and jaxrc print what they have
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE)
        finally:
            send(signal.SIGKILL)
        if log.stat().st_size > MOST_BYTES:
            text, kept = log.read_bytes(), MOST_BYTES // 4
            log.write_bytes(text[:kept] + b"\n[...]\n" + text[-kept:])


def table(rows: dict[str, str]) -> str:
    return "\n" + "".join(f"{name:9}{row}\n" for name, row in rows.items())


if __name__ == "__main__":
    sys.exit(main())
