"""A machine with three users, who exist only in the mount namespace of each command. Needs root."""

import sys

from lab import GIB, Lab

UIDS = {"root": 0, "vision": 61001, "speech": 61002, "search": 61003}
USERS = ["vision"] * 4 + ["speech"] * 2 + ["search"] * 2  # of each GPU, after fill()
JOB = """
    import gpu, itertools, os, time
    gpu.start()
    gpu.alloc(int(os.environ["JOB_GIB"]) << 30)
    for _ in range(int(os.environ.get("JOB_FORKS", 0))):
        if os.fork() == 0:
            time.sleep(600)
    for step in itertools.count():
        if os.environ.get("JOB_WORKS"):
            gpu.must(gpu.cuda.cuLaunchKernel(None, 1, 1, 1, 1, 1, 1, 0, None, None, None))
        if step == 0:
            gpu.say("ready")
        time.sleep(0.2)
"""


class SharedLab(Lab):
    def __init__(self, folder):
        super().__init__(folder, [80 * GIB] * 8)
        accounts = (f"{name}:x:{uid}:{uid}::/:/bin/sh\n" for name, uid in UIDS.items())
        (folder / "passwd").write_text("".join(accounts))
        (folder / "shm").mkdir()
        (folder / "shm").chmod(0o1777)
        self.script(JOB, "train.py")

    def env(self, **settings):
        return super().env(**{"CUDACLEAN_DIR": None, "HOME": "/", **settings})

    def as_user(self, user, *argv):
        """The one capability lets a user reach the checkout and the lab, but no other process."""
        mounts = 'mount --bind passwd /etc/passwd && mount --bind shm /dev/shm && exec "$@"'
        switch = ["setpriv", f"--reuid={UIDS[user]}", f"--regid={UIDS[user]}", "--clear-groups"]
        switch += ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
        return ["unshare", "-m", "sh", "-c", mounts, "sh", *switch * (user != "root"), *argv]

    def train(self, user, gpu, gib, *words, **settings):
        argv = self.as_user(user, sys.executable, "train.py", *words)
        job = self.start(argv, CUDA_VISIBLE_DEVICES=gpu, JOB_GIB=gib, **settings)
        job.line()
        return job

    def fill(self):
        """A job on each GPU. Those of "speech" have no shim, and those of "search" are idle."""
        return [
            self.train(
                user,
                gpu,
                70 - 8 * gpu,
                *["--config", f"configs/large-{gpu}.yaml", "--lr", "3e-4", "--epochs", "90"],
                shim=user != "speech",
                JOB_WORKS=None if user == "search" else 1,
            )
            for gpu, user in enumerate(USERS)
        ]
