"""Asks the driver one thing, and prints the answer as JSON: probe.py NAME ARGUMENTS_AS_JSON.

Each probe is a process of its own, so a driver that hangs or crashes costs only that answer. None
changes a setting.
"""

from __future__ import annotations

import _ctypes
import ctypes
import json
import os
import re
import resource
import statistics
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import pynvml

from . import logs, nvml, probe_calls, processes
from .cards import MIB, Card, Gpu
from .nvml import Device
from .report import Json

RTLD_DI_LINKMAP = 2
# Where a driver can be without the loader's cache knowing of it.
DRIVER_DIRECTORIES = (
    "/usr/lib64/",
    "/usr/local/nvidia/lib64/",
    "/run/nvidia/driver/usr/lib/x86_64-linux-gnu/",
    "/run/nvidia/driver/usr/lib64/",
    "/run/opengl-driver/lib/",
)
MIG_MINORS = Path("/proc/driver/nvidia-caps/mig-minors")
WATCH_EVERY_S = 0.1


class LinkMap(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("path", ctypes.c_char_p))


def locate(name: str) -> str | None:
    """The file that one of the host's programs would load."""
    for directory in ("", *DRIVER_DIRECTORIES):
        with suppress(OSError):
            handle = ctypes.c_void_p(ctypes.CDLL(directory + name)._handle)
            link_map = ctypes.POINTER(LinkMap)()
            ctypes.CDLL(None).dlinfo(handle, RTLD_DI_LINKMAP, ctypes.byref(link_map))
            return os.path.abspath(os.fsdecode(link_map.contents.path))
    return None


def caps(minor: int, gpu_instance: int, compute_instance: int) -> list[int]:
    """From the driver's list, or where a container hides that, as the driver would fill it."""
    listed = MIG_MINORS.read_text() if os.access(MIG_MINORS, os.R_OK) else ""
    numbers = dict(re.findall(r"(\S+)/access (\d+)", listed))
    key, first = f"gpu{minor}/gi{gpu_instance}", 3 + 135 * minor + 9 * gpu_instance
    second = numbers.get(f"{key}/ci{compute_instance}", first + 1 + compute_instance)
    return [int(numbers.get(key, first)), int(second)]


def gpus_of(card: Device, index: int, minor: int) -> list[Gpu]:
    if not card.is_mig():
        return [Gpu(f"card {index}", card.get("UUID"), minor, card.has_gpm())]
    instances, gpus = card.instances(), []
    ids = [instance.get("GpuInstanceId") for instance in instances]
    for at, instance in enumerate(instances):
        profile = (instance.get("Name") or "").partition(" MIG ")[2] or "mig"
        gpu = Gpu(
            label=f"card {index} instance {at} ({profile})",
            uuid=instance.get("UUID"),
            minor=minor,
            has_gpm=card.has_gpm(),
            instance=at,
            profile=profile,
            caps=caps(minor, ids[at], instance.get("ComputeInstanceId")),
            shares_gpu_instance=ids.count(ids[at]) > 1,
        )
        gpus.append(gpu)
    return gpus


def describe(index: int) -> Card:
    card = Device.card(index)
    minor, pci = card.get("MinorNumber"), card.get("PciInfo")
    minor = index if minor is None else minor
    users, used_bytes = card.get("ComputeRunningProcesses"), card.used_bytes()
    persistence = card.get("PersistenceMode")
    glances = []
    for _ in range(5):
        glances.append(card.busy_percent())
        time.sleep(0.1)
    known = [percent for percent in glances if percent is not None]
    return Card(
        index=index,
        uuid=pynvml.nvmlDeviceGetUUID(card.handle),
        minor=minor,
        pci_address=None if pci is None else pci.busId,
        model=card.get("Name"),
        is_persistent=None if persistence is None else bool(persistence),
        is_numa_node=card.get("NumaNodeId") is not None,
        is_mig=card.is_mig(),
        processes=None if users is None else len(users),
        used_mib=None if used_bytes is None else used_bytes / MIB,
        busy_percent=statistics.median(known) if known else None,
        gpus=gpus_of(card, index, minor),
    )


def survey(library: str) -> Json:
    nvml.attach(library)
    cards, problems = [], []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            cards.append(asdict(describe(index)))
        except pynvml.NVMLError as error:
            problems.append(f"card {index} cannot be opened: {error}")
    return {"driver": pynvml.nvmlSystemGetDriverVersion(), "cards": cards, "problems": problems}


def watch(library: str, files: list[tuple[int, str]]) -> None:
    """Logs each of these cards to its file, until it is stopped."""

    def scaled(value: float | None, unit: float) -> float | None:
        return None if value is None else value / unit

    nvml.attach(library)
    watched = [(Device.card(index), Path(file)) for index, file in files]
    while True:
        for card, path in watched:
            joules = scaled(card.get("TotalEnergyConsumption"), 1e3)
            time_s, watts = time.time(), scaled(card.get("PowerUsage"), 1e3)
            values = [card.busy_percent(), scaled(card.used_bytes(), MIB), watts, joules]
            with path.open("a") as log:
                log.write(logs.line(time_s, values))
        time.sleep(WATCH_EVERY_S)


def idle_ring(library: str, index: int, seconds: float) -> Json | None:
    nvml.attach(library)
    card = Device.card(index)
    time.sleep(seconds)
    _, samples = card.get("Samples", pynvml.NVML_GPU_UTILIZATION_SAMPLES, 0) or (None, [])
    times_s = sorted(sample.timeStamp / 1e6 for sample in samples)
    if not times_s:
        return None
    span_s, age_s = times_s[-1] - times_s[0], time.time() - times_s[-1]
    return {"samples": len(times_s), "span_seconds": span_s, "newest_age_seconds": age_s}


def reattach(library: str, index: int) -> Json:
    nvml.attach(library)
    before_mj = Device.card(index).get("TotalEnergyConsumption")
    started = time.perf_counter()
    pynvml.nvmlShutdown()
    detach_ms = 1e3 * (time.perf_counter() - started)
    time.sleep(2)
    started = time.perf_counter()
    pynvml.nvmlInit()
    card = Device.card(index)
    attach_ms = 1e3 * (time.perf_counter() - started)
    after_mj = card.get("TotalEnergyConsumption")
    gain_joules = None if None in (before_mj, after_mj) else (after_mj - before_mj) / 1e3
    return {"detach_ms": detach_ms, "attach_ms": attach_ms, "gain_joules": gain_joules}


def reload(library: str, index: int, rounds: int, limit_s: float) -> Json:
    """Loads, starts, stops and unloads the library again and again."""
    deadline = time.monotonic() + limit_s
    counts: list[int] = []
    while len(counts) < rounds and (not counts or time.monotonic() < deadline):
        loaded, handle = ctypes.CDLL(library), ctypes.c_void_p()
        status = loaded.nvmlInit_v2()
        if status := status or loaded.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)):
            sys.exit(f"load {len(counts) + 1} of NVML failed with return code {status}")
        loaded.nvmlShutdown()
        _ctypes.dlclose(loaded._handle)
        counts.append(len(os.listdir("/proc/self/fd")))
    return {"loads": len(counts), "descriptors_first": counts[0], "descriptors_last": counts[-1]}


def open_minors() -> list[int]:
    minors = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if found := re.search(r"/nvidia(\d+)$", str(descriptor.readlink())):
                minors.add(int(found[1]))
    return sorted(minors)


def opened_files(library: str, index: int, pci_address: str | None) -> Json:
    """Which cards' device files are open after NVML starts, and after one card is asked for."""
    nvml.attach(library)
    after_init = open_minors()
    if pci_address:
        card = Device(pynvml.nvmlDeviceGetHandleByPciBusId(pci_address))
    else:
        card = Device.card(index)
    after_handle = open_minors()
    card.get("PowerUsage")
    return {"after_init": after_init, "after_handle": after_handle, "after_reading": open_minors()}


def overlap_gpm(library: str, indices: list[int]) -> None:
    """Does what gpuacct takes care not to, to see whether this driver survives it."""

    def sample(card: Device, into: object) -> None:
        end = time.monotonic() + 3
        while time.monotonic() < end:
            nvml.call("nvmlGpmSampleGet", card.handle, into)

    # The crash is expected, and must leave no core file or crash report on the host.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    nvml.attach(library)
    work = [(Device.card(index), pynvml.nvmlGpmSampleAlloc()) for index in (indices * 8)[:8]]
    processes.prctl(processes.PR_SET_DUMPABLE, 0)
    threads = [threading.Thread(target=sample, args=arguments) for arguments in work]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def power_limits(library: str) -> dict[str, float | None]:
    """Each card's limit in watts, by its UUID."""
    nvml.attach(library)
    cards = map(Device.card, range(pynvml.nvmlDeviceGetCount()))
    limits_mw = {card.get("UUID"): card.get("PowerManagementLimit") for card in cards}
    return {uuid: None if mw is None else mw / 1000 for uuid, mw in limits_mw.items()}


PROBES: list[Callable[..., object]] = [
    locate,
    survey,
    watch,
    probe_calls.time_calls,
    idle_ring,
    reattach,
    reload,
    opened_files,
    overlap_gpm,
    power_limits,
]


def main() -> None:
    # NVML may print too, as NVIDIA's stub library does.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    probe = next(probe for probe in PROBES if probe.__name__ == sys.argv[1])
    try:
        json.dump(probe(**json.loads(sys.argv[2])), answer)
    except pynvml.NVMLError as error:
        sys.exit(f"NVML says `{error}`; check that nvidia-smi works")
    answer.close()


if __name__ == "__main__":
    main()
