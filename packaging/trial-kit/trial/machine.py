"""The driver and the cards that the trial runs on, real or simulated."""

from __future__ import annotations

import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import cards, processes
from .cards import Card, Gpu
from .processes import Failed
from .report import Json
from .workspace import Workspace

NVML, CUDA = "libnvidia-ml.so.1", "libcuda.so.1"
# Without persistence mode, eight cards can take half a minute to wake.
WAKE_S = 60


@dataclass
class Machine:
    work: Workspace
    # For its config, its database and its Slurm.
    directory: Path
    nvml_library: str
    cuda_library: str = CUDA
    simulator: str | None = None
    # Those that the trial may use.
    cards: list[Card] = field(default_factory=list)

    @property
    def gpus(self) -> list[Gpu]:
        return cards.in_slurms_order(self.cards)

    @property
    def config(self) -> Path:
        return self.directory / "gpuacct.toml"

    @property
    def environment(self) -> dict[str, str]:
        """For the kit's programs. They find the trial's config and Slurm, never the host's."""
        own = {"GPUACCT_CONFIG": str(self.config), "SLURM_CONF": f"{self.directory}/etc/slurm.conf"}
        return {**self.work.environment, **own}

    def write_config(self) -> None:
        self.config.write_text(
            'database = "gpuacct.db"\n'
            "[sampler]\n"
            'state_dir = "sampler"\n'
            f"nvml_library = {json.dumps(self.nvml_library, ensure_ascii=False)}\n"
            "[findings]\n"
            'min_runtime = "5s"\n'
        )

    def probe_words(self, name: str, **arguments: object) -> list[str]:
        arguments = {"library": self.nvml_library, **arguments}
        return [*self.work.python("probe"), name, json.dumps(arguments)]

    def probe(self, name: str, further_s: float = 0, **arguments: object) -> Any:
        words = self.probe_words(name, **arguments)
        ran = processes.attempt(words, self.environment, WAKE_S + further_s)
        if ran.returncode:
            how, why = processes.status_text(ran.returncode), processes.last_line(ran.stderr)
            raise Failed(f"asking the driver failed ({how}): {why}")
        return json.loads(ran.stdout)

    def survey(self) -> tuple[list[Card], Json]:
        """Every card, and the rest of the probe's answer."""
        found = self.probe("survey")
        for card in found["cards"]:
            card["gpus"] = [Gpu(**gpu) for gpu in card["gpus"]]
        return [Card(**card) for card in found["cards"]], found


def simulated(work: Workspace, models: str) -> Machine:
    directory = work.new_directory("machine")
    library = directory / "simulator" / NVML
    words = ["--dir", str(library.parent), "init", "--", models]
    processes.run([work.program("gpusim"), *words], work.environment)
    shutil.copy(work.path / "lib/libnvml_sim.so", library)
    machine = Machine(work, directory, str(library), simulator=str(library.parent))
    machine.write_config()
    return machine


def locate(work: Workspace, name: str) -> Path | None:
    # The CUDA toolkit has stubs of the driver's libraries, for linking only.
    entries = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    search = ":".join(entry for entry in entries if entry and Path(entry).name != "stubs")
    words = [*work.python("probe"), "locate", json.dumps({"name": name})]
    found = json.loads(processes.run(words, {**work.environment, "LD_LIBRARY_PATH": search}))
    return Path(found) if found else None


def real(work: Workspace) -> Machine:
    nvml, cuda = locate(work, NVML), locate(work, CUDA)
    if not nvml:
        raise Failed(
            f"{NVML} was not found; install the NVIDIA driver, put its directory in "
            "LD_LIBRARY_PATH, or give --simulate"
        )
    # The driver loads further libraries by name, such as its PTX compiler. The kit's programs look
    # here, since they do not get LD_LIBRARY_PATH. Only the driver's own files are linked, because
    # its directory can also hold the host's C library.
    links = work.path / "driver"
    links.mkdir()
    for library in filter(None, (cuda, nvml)):
        for directory in (library.parent, library.resolve().parent):
            for file in [*directory.glob("libcuda.so*"), *directory.glob("libnvidia-*.so*")]:
                if not (links / file.name).is_symlink():
                    (links / file.name).symlink_to(file)
    machine = Machine(work, work.new_directory("machine"), str(nvml), str(cuda or CUDA))
    machine.write_config()
    return machine


def host_environment(work: Workspace) -> dict[str, str]:
    """For the host's programs: the caller's environment, without what tells of a job."""
    of_a_job = ("SLURM", "SBATCH_", "SRUN_", "SALLOC_", "CUDA_VISIBLE_DEVICES")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(of_a_job)}
    return {**kept, **work.mark}
