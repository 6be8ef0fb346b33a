"""Makes each NVML call that the sampler makes, for its return code and its latency."""

from __future__ import annotations

import time
from typing import Any

import pynvml

from . import nvml
from .nvml import Device, Recorder
from .report import Json

ROUNDS = 5
LINKS = 18
ALL_LINKS = 0xFFFFFFFF
# GPM needs its two samples more than 100 ms apart.
GPM_INTERVAL_S = 0.12

# Each is the end of a name that starts with nvmlDeviceGet, and its arguments after the device.
CALLS: list[tuple[Any, ...]] = [
    ("UUID",),
    ("Name",),
    ("MinorNumber",),
    ("PciInfo",),
    ("VbiosVersion",),
    ("PersistenceMode",),
    ("NumaNodeId",),
    ("MigMode",),
    ("MaxMigDeviceCount",),
    ("GpuInstanceId",),
    ("ComputeInstanceId",),
    ("Attributes",),
    ("EnforcedPowerLimit",),
    ("PowerManagementDefaultLimit",),
    ("PowerManagementLimitConstraints",),
    ("TemperatureThreshold", pynvml.NVML_TEMPERATURE_THRESHOLD_SHUTDOWN),
    ("TemperatureThreshold", pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN),
    ("TemperatureThreshold", pynvml.NVML_TEMPERATURE_THRESHOLD_MEM_MAX),
    ("MarginTemperature",),
    ("MaxClockInfo", pynvml.NVML_CLOCK_SM),
    ("TotalEnergyConsumption",),
    ("PowerUsage",),
    ("UtilizationRates",),
    ("MemoryInfo",),
    ("MemoryInfo", pynvml.nvmlMemory_v2),
    ("Samples", pynvml.NVML_GPU_UTILIZATION_SAMPLES, 0),
    ("EncoderUtilization",),
    ("DecoderUtilization",),
    ("Temperature", pynvml.NVML_TEMPERATURE_GPU),
    ("ClockInfo", pynvml.NVML_CLOCK_SM),
    ("CurrentClocksEventReasons",),
    ("CurrentClocksThrottleReasons",),
    ("ViolationStatus", pynvml.NVML_PERF_POLICY_POWER),
    ("TotalEccErrors", pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_VOLATILE_ECC),
    ("TotalEccErrors", pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC),
    ("PcieReplayCounter",),
    ("PcieThroughput", pynvml.NVML_PCIE_UTIL_TX_BYTES),
    ("ComputeRunningProcesses",),
    ("ProcessUtilization", 0),
]
# Field ids. Drivers from 580.82 have the three slowdown counters at 269, and older ones at 251.
CARD_FIELDS = {
    "throttling and memory temperature": (74, 82, 269, 270, 271),
    "throttling before driver 580.82": (251, 252, 253),
    "temperature limits": (193, 194),
    "NVLink count, and errors before Hopper": (91, 38, 45, 52, 59),
}
LINK_FIELDS = {
    "NVLink traffic": (138, 139),
    "NVLink 5 traffic": (202, 204),
    "NVLink errors": (161, 162, 163),
    "NVLink 5 errors": (207, 208, 210, 211, 215),
}
# Busy time, SM activity, occupancy, tensor and memory activity, and PCIe and NVLink traffic.
GPM_METRICS = (1, 2, 3, 5, 10, 20, 21, 60, 61)
VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")


def read_fields(device: Device) -> list[Json]:
    """Each field's own return code and value. NVLink's are asked of two links, and of all."""
    wanted = [(id_, 0) for ids in CARD_FIELDS.values() for id_ in ids]
    scopes = (0, 1, ALL_LINKS)
    wanted += [(id_, scope) for ids in LINK_FIELDS.values() for id_ in ids for scope in scopes]
    fields = []
    for field in device.get("FieldValues", wanted) or []:
        is_known = field.nvmlReturn == 0 and field.valueType < len(VALUE_MEMBERS)
        value = getattr(field.value, VALUE_MEMBERS[field.valueType], None) if is_known else None
        found = {"id": field.fieldId, "scope": field.scopeId, "return_code": field.nvmlReturn}
        fields.append({**found, "value": value})
    return fields


def time_fields(recorder: Recorder, device: Device) -> None:
    groups = [(name, ids, 1) for name, ids in CARD_FIELDS.items()]
    groups += [(name, ids, LINKS) for name, ids in LINK_FIELDS.items()]
    for name, ids, scopes in groups:
        wanted = [(id_, scope) for id_ in ids for scope in range(scopes)]
        for _ in range(ROUNDS):
            recorder.begin(f"{len(wanted)} fields: {name}")
            device.get("FieldValues", wanted)


def time_gpm(recorder: Recorder, card: Device, instance: Device | None) -> None:
    samples = [nvml.call("nvmlGpmSampleAlloc") for _ in range(2)] if card.has_gpm() else []
    if not samples or None in samples:
        return
    for _ in range(ROUNDS):
        recorder.begin()
        samples.reverse()
        if instance:
            nvml.call("nvmlGpmMigSampleGet", card.handle, instance.get("GpuInstanceId"), samples[1])
        else:
            nvml.call("nvmlGpmSampleGet", card.handle, samples[1])
        time.sleep(GPM_INTERVAL_S)
    request = pynvml.c_nvmlGpmMetricsGet_t()
    request.version = pynvml.NVML_GPM_METRICS_GET_VERSION
    request.numMetrics = len(GPM_METRICS)
    request.sample1, request.sample2 = samples
    for at, id_ in enumerate(GPM_METRICS):
        request.metrics[at].metricId = id_
    nvml.call("nvmlGpmMetricsGet", request)
    for sample in samples:
        nvml.call("nvmlGpmSampleFree", sample)


def time_events(recorder: Recorder, card: Device) -> None:
    if (events := nvml.call("nvmlEventSetCreate")) is not None:
        xids = pynvml.nvmlEventTypeXidCriticalError
        nvml.call("nvmlDeviceRegisterEvents", card.handle, xids, events)
        for _ in range(ROUNDS):
            recorder.begin()
            nvml.call("nvmlEventSetWait_v2", events, 0)
        nvml.call("nvmlEventSetFree", events)


def time_calls(library: str, index: int, instance: int | None) -> Json:
    recorder = nvml.attach_recording(library)
    pynvml.nvmlSystemGetDriverVersion()
    pynvml.nvmlDeviceGetCount()
    card = Device.card(index)
    device = card if instance is None else card.instances()[instance]
    recorder.begin("one of each")
    fields = read_fields(device)
    for name, *arguments in CALLS:
        for _ in range(ROUNDS):
            recorder.begin(", ".join(map(str, arguments)))
            device.get(name, *arguments)
    time_fields(recorder, device)
    recorder.begin()
    time_gpm(recorder, card, None if instance is None else device)
    time_events(recorder, card)
    pynvml.nvmlShutdown()
    return {"calls": recorder.summary(), "fields": fields}
