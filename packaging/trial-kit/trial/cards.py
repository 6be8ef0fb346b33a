"""The machine's cards, and which of them the trial may use. Pure."""

from __future__ import annotations

from dataclasses import dataclass, field

MIB = 1 << 20
# An unused card shows less than this, and a CUDA context more.
UNUSED_MIB = 256
UNUSED_PERCENT = 5


@dataclass(frozen=True)
class Gpu:
    """What Slurm gives to a job: a whole card, or a MIG instance."""

    label: str
    uuid: str
    minor: int
    has_gpm: bool
    # The rest is for a MIG instance: its position on the card, and a size such as 3g.40gb.
    instance: int | None = None
    profile: str | None = None
    # The numbers of the nvidia-cap files of its GPU instance and its compute instance.
    caps: list[int] = field(default_factory=list)
    shares_gpu_instance: bool = False


@dataclass(frozen=True)
class Card:
    index: int
    uuid: str
    minor: int
    pci_address: str | None
    model: str | None
    is_persistent: bool | None
    # Its memory then also holds the kernel's page cache, as on GH200.
    is_numa_node: bool
    is_mig: bool
    processes: int | None
    used_mib: float | None
    busy_percent: float | None
    gpus: list[Gpu]

    @property
    def label(self) -> str:
        return f"card {self.index}"

    def sign_of_use(self) -> str | None:
        """In a container the list of processes can be empty, so memory and work count too."""
        if self.processes:
            return "a process has it open"
        if (self.used_mib or 0) > UNUSED_MIB and not self.is_numa_node:
            return f"{self.used_mib:.0f} MiB of its memory are in use"
        # Without persistence mode, a card that has just woken is busy clearing its memory.
        if (self.busy_percent or 0) > UNUSED_PERCENT and self.is_persistent is not False:
            return f"it is {self.busy_percent:.0f}% busy"
        return None

    def is_named_in(self, visible_devices: str) -> bool:
        """Whether a value of CUDA_VISIBLE_DEVICES has this card, or all its instances."""
        names = [name.strip() for name in visible_devices.split(",")]

        def is_named(uuid: str) -> bool:
            return any(len(name) > len("GPU-") and uuid.startswith(name) for name in names)

        has_every_instance = bool(self.gpus) and all(is_named(gpu.uuid) for gpu in self.gpus)
        return str(self.index) in names or is_named(self.uuid) or has_every_instance

    def why_left_out(self, visible_devices: str | None) -> str | None:
        if visible_devices is not None and not self.is_named_in(visible_devices):
            return "CUDA_VISIBLE_DEVICES does not list it"
        if sign := self.sign_of_use():
            return f"something else is using it: {sign}"
        return None if self.gpus else "it is in MIG mode, and has no instance"


def in_slurms_order(cards: list[Card]) -> list[Gpu]:
    """Slurm numbers GPUs in the order of their device files."""
    gpus = [gpu for card in cards for gpu in card.gpus]
    return sorted(gpus, key=lambda gpu: (gpu.minor, gpu.caps))
