"""The config of the private Slurm. It needs no cgroups, no systemd and no namespaces. Pure."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

from .cards import Gpu

NODE = "trial"


def gres_type(gpu: Gpu) -> str | None:
    return re.sub(r"[^\w.]", "_", gpu.profile) if gpu.profile else None


def typed(gpus: list[Gpu]) -> list[str]:
    """Each GPU's GRES. Slurm allows no GPU without a type beside one with a type."""
    if not any(map(gres_type, gpus)):
        return ["gpu"] * len(gpus)
    return [f"gpu:{gres_type(gpu) or 'whole'}" for gpu in gpus]


def gres_of(wanted: list[Gpu], on_node: list[Gpu]) -> str:
    """As for Gres= and --gres."""
    counts = Counter(gres for gres, gpu in zip(typed(on_node), on_node) if gpu in wanted)
    return ",".join(f"{gres}:{count}" for gres, count in counts.items())


def device_files(gpu: Gpu) -> list[str]:
    """Below /dev."""
    return [f"nvidia{gpu.minor}", *(f"nvidia-caps/nvidia-cap{cap}" for cap in gpu.caps)]


def gres_conf(gpus: list[Gpu], devices: Path) -> str:
    lines = []
    for gres, gpu in zip(typed(gpus), gpus):
        files = ",".join(str(devices / name) for name in device_files(gpu))
        key = "MultipleFiles" if gpu.caps else "File"
        lines.append(f"Name={gres.replace(':', ' Type=')} {key}={files}\n")
    return "".join(lines)


def plugstack_conf(work: Path, config: Path, is_timed: bool) -> str:
    """A timed plugin stands between two stopwatches, which note when each hook passes them."""
    ours = f"{work}/lib/libgpuacct_spank.so sampler={work}/bin/gpuacct-sampler config={config}"
    plugins = [f"{work}/lib/stopwatch-before.so", ours, f"{work}/lib/stopwatch-after.so"]
    return "".join(f"optional {plugin}\n" for plugin in (plugins if is_timed else [ours]))


def slurm_conf(work: Path, own: Path, gpus: list[Gpu], ports: list[int]) -> str:
    return f"""\
ClusterName=trial
SlurmctldHost={NODE}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={own}/munge.socket
PluginDir={work}/lib/slurm
PlugStackConfig={own}/etc/plugstack.conf
StateSaveLocation={own}/state
SlurmdSpoolDir={own}/spool
SlurmctldPidFile={own}/slurmctld.pid
SlurmdPidFile={own}/slurmd.pid
SlurmctldLogFile={own}/slurmctld.log
SlurmdLogFile={own}/slurmd.log
TmpFS={own}
MailProg=/bin/sh
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
PropagateResourceLimits=NONE
PrologFlags=Alloc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
MessageTimeout=30
ReturnToService=2
KillWait=2
GresTypes=gpu
NodeName={NODE} NodeAddr=127.0.0.1 CPUs={len(gpus)} Gres={gres_of(gpus, gpus)}
PartitionName=trial Nodes=ALL Default=YES
"""
