"""The real launchers that endings.py ends, and how each is told to run launchers_jobs.py."""

from __future__ import annotations

from pathlib import Path

from lab import PYTHONS

JOB = Path(__file__).with_name("launchers_jobs.py")
CONDA = PYTHONS / "launchers"
ACCELERATE = "{bin}/accelerate launch --num_machines=1 --mixed_precision=no --dynamo_backend=no"

# Each launcher's command, and how many processes of its job own GPU memory.
LAUNCHERS = {
    "Lightning": ("{python} {job} lightning", 2),
    "accelerate, one process": (ACCELERATE + " --num_processes=1 {job} work", 1),
    "accelerate, two GPUs": (ACCELERATE + " --multi_gpu --num_processes=2 {job} rank", 2),
    "DeepSpeed": ("{bin}/deepspeed --num_gpus=2 --master_addr=127.0.0.1 {job} rank", 2),
    "joblib": ("{python} {job} parallel", 2),
    "gunicorn": (
        "{bin}/gunicorn --workers=2 --timeout=600 --bind=127.0.0.1:8000 "
        "--pythonpath={job.parent} {job.stem}:application()",
        2,
    ),
    "uv run": (
        "{conda}/bin/uv run --offline --no-project --python={python} {python} {job} work",
        1,
    ),
    "conda run": ("{conda}/bin/conda run --prefix={conda} {python} {job} work", 1),
    "mpirun": (
        "{conda}/bin/mpirun --allow-run-as-root --oversubscribe -n 2 {python} {job} rank",
        2,
    ),
    "Retitled engine": ("{python} {job} server", 2),
}


def command_of(launcher: str, python: str) -> list[str]:
    places = {"python": python, "bin": Path(python).parent, "job": JOB, "conda": CONDA}
    return [word.format(**places) for word in LAUNCHERS[launcher][0].split()]
