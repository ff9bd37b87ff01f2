"""The machine of someone who follows one page of the manual."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.e2e.array_files import save_safetensors
from tests.e2e.daemon import BIN, PATIENCE_SECONDS, Authority

# For a page that starts no daemon before it uses one.
_USUAL_FLAGS = "--state-dir /state --local-socket /run/segreduce/socket --host-memory-limit 64MiB"


class Reader:
    """`folder` is both the working directory and what absolute paths are moved under."""

    def __init__(self, folder, start_daemon):
        self.folder = folder
        self.start_daemon = start_daemon
        self._daemon = None
        self._furnish()

    def _furnish(self):
        """What the pages take for granted."""
        for name in ("backup", "run/segreduce", "var/lib", "models/v1", "models/v2"):
            (self.folder / name).mkdir(parents=True)
        (self.folder / "build").mkdir()
        (self.folder / "build/bin").symlink_to(BIN)
        models = self.folder / "models"
        (models / "current").symlink_to("v1")
        for folder in (models, models / "v1", models / "v2"):
            np.save(folder / "vocabulary.npy", np.arange(4))
            save_safetensors(folder / "model.safetensors", {"a.embedding": np.eye(4, dtype="f4")})
        Authority(self.folder).issue("server")

    def moved(self, command):
        command = re.sub(r"(?<=[\s:=])/(?=\w)", f"{self.folder}/", command)
        return re.sub(r"\b0\.0\.0\.0:\d+", "127.0.0.1:0", command)

    def serve(self, flags):
        """The page's later examples use this daemon."""
        words = shlex.split(self.moved(" " + flags.replace("\\\n", "")), comments=True)
        self._daemon = self.start_daemon(*(self._beside(word) for word in words if word != "&"))
        return self._daemon

    def _beside(self, word):
        """A daemon has the tests' working directory."""
        return self.folder / word if (self.folder / word).is_file() else word

    @property
    def address(self):
        return (self._daemon or self.serve(_USUAL_FLAGS)).address

    def shell(self, command):
        """Returns the exit status, and both outputs together."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SEGREDUCE_")}
        path = os.pathsep.join([str(BIN), str(Path(sys.executable).parent), os.environ["PATH"]])
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", self.moved(command)],
            cwd=self.folder,
            env=inherited | {"PATH": path, "SEGREDUCE_SERVER": self.address},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        return done.returncode, done.stdout
