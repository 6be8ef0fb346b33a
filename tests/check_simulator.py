"""Reads a simulated H100 and a MIG-mode A100 through NVIDIA's Python client."""

import subprocess
import time

import pynvml as nv

MIB = 1 << 20


def wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def refused(call, *arguments):
    try:
        call(*arguments)
    except nv.NVMLError as error:
        return error.value
    return None


def gpusim(words):
    return subprocess.Popen(["gpusim", *words.split()])


nv.nvmlInit()
assert nv.nvmlDeviceGetCount() == 2
h100, a100 = (nv.nvmlDeviceGetHandleByIndex(index) for index in range(2))
assert nv.nvmlDeviceGetName(h100) == "NVIDIA H100 80GB HBM3"
assert nv.nvmlDeviceGetMinorNumber(h100) == 1
assert nv.nvmlDeviceGetUUID(h100).startswith("GPU-")
assert nv.nvmlDeviceGetEnforcedPowerLimit(h100) == 700_000
assert nv.nvmlDeviceGetTemperatureThreshold(h100, nv.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN) == 89
assert nv.nvmlDeviceGetPowerUsage(h100) == 70_000

events = nv.nvmlEventSetCreate()
nv.nvmlDeviceRegisterEvents(h100, nv.nvmlEventTypeXidCriticalError, events)
load = gpusim(
    "load 100 --on 1 --busy 80 --sm 50 --tensor 20 --dram 30 --watts 330 --memory-mib 4096 "
    "--pcie-mib 10 --nvlink-mib 100 --celsius 71 --throttle 32"
)
on_instance = gpusim("load 100 --on 0 --instance 1 --memory-mib 512")
try:
    wait_until(lambda: nv.nvmlDeviceGetUtilizationRates(h100).gpu == 80)
    first, second = nv.nvmlGpmSampleAlloc(), nv.nvmlGpmSampleAlloc()
    nv.nvmlGpmSampleGet(h100, first)
    started = time.monotonic()
    start_mj = nv.nvmlDeviceGetTotalEnergyConsumption(h100)
    wait_until(lambda: nv.nvmlDeviceGetTotalEnergyConsumption(h100) >= start_mj + 800_000)
    assert time.monotonic() - started >= 1.85, "800 J at 400 W takes two seconds"
    assert (nv.nvmlDeviceGetTotalEnergyConsumption(h100) - start_mj) % 40_000 in (0, 1, 39_999)

    assert nv.nvmlDeviceGetPowerUsage(h100) == 400_000
    assert nv.nvmlDeviceGetTemperature(h100, nv.NVML_TEMPERATURE_GPU) == 71
    memory = nv.nvmlDeviceGetMemoryInfo(h100, version=nv.nvmlMemory_v2)
    assert (memory.used, memory.reserved, memory.total) == (4096 * MIB, 479 * MIB, 81559 * MIB)
    assert nv.nvmlDeviceGetMemoryInfo(h100).used == (4096 + 479) * MIB
    reasons = nv.nvmlDeviceGetCurrentClocksEventReasons(h100)
    assert reasons == nv.nvmlClocksEventReasonSwThermalSlowdown
    assert nv.nvmlDeviceGetPcieThroughput(h100, nv.NVML_PCIE_UTIL_RX_BYTES) == 20 * 1024

    _, ring = nv.nvmlDeviceGetSamples(h100, nv.NVML_GPU_UTILIZATION_SAMPLES, 0)
    assert len(ring) == 71 and ring[-1].sampleValue.uiVal == 80
    assert abs(ring[-1].timeStamp / 1e6 - time.time()) < 5

    (process,) = nv.nvmlDeviceGetComputeRunningProcesses(h100)
    assert (process.pid, process.usedGpuMemory) == (load.pid, 4096 * MIB)
    (sample,) = nv.nvmlDeviceGetProcessUtilization(h100, int((time.time() - 1) * 1e6))
    assert (sample.pid, sample.smUtil) == (load.pid, 80)

    nvlink = nv.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX
    thermal = nv.NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN
    wanted = [(nvlink, 0), (nvlink, 0xFFFFFFFF), thermal, nv.NVML_FI_DEV_MEMORY_TEMP]
    one, every, slowed, hot = (f.value.ullVal for f in nv.nvmlDeviceGetFieldValues(h100, wanted))
    assert round(every / one) == 18 and slowed > 1.8e9 and hot == 76

    nv.nvmlGpmSampleGet(h100, second)
    expected = {
        nv.NVML_GPM_METRIC_GRAPHICS_UTIL: 80,
        nv.NVML_GPM_METRIC_SM_UTIL: 50,
        nv.NVML_GPM_METRIC_SM_OCCUPANCY: 25,
        nv.NVML_GPM_METRIC_ANY_TENSOR_UTIL: 20,
        nv.NVML_GPM_METRIC_DRAM_BW_UTIL: 30,
        nv.NVML_GPM_METRIC_PCIE_TX_PER_SEC: 10,
        nv.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC: 100,
        nv.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC: 200,
    }
    request = nv.c_nvmlGpmMetricsGet_t()
    request.version, request.numMetrics = nv.NVML_GPM_METRICS_GET_VERSION, len(expected)
    request.sample1, request.sample2 = first, second
    for position, metric in enumerate(expected):
        request.metrics[position].metricId = metric
    nv.nvmlGpmMetricsGet(request)
    assert [round(m.value) for m in request.metrics[: len(expected)]] == list(expected.values())

    assert nv.nvmlDeviceGetMigMode(a100) == [1, 1]
    assert refused(nv.nvmlDeviceGetUtilizationRates, a100) == nv.NVML_ERROR_NOT_SUPPORTED
    assert refused(nv.nvmlDeviceGetMigDeviceHandleByIndex, a100, 1) == nv.NVML_ERROR_NOT_FOUND
    instance = nv.nvmlDeviceGetMigDeviceHandleByIndex(a100, 2)
    assert nv.nvmlDeviceGetGpuInstanceId(instance) == 2
    assert nv.nvmlDeviceGetAttributes(instance).gpuInstanceSliceCount == 1
    wait_until(lambda: nv.nvmlDeviceGetMemoryInfo(instance).used == 512 * MIB)

    assert refused(nv.nvmlEventSetWait_v2, events, 10) == nv.NVML_ERROR_TIMEOUT
    gpusim("fault 1 xid 79").wait()
    assert nv.nvmlEventSetWait_v2(events, 1000).eventData == 79
    gpusim("fault 1 lost").wait()
    assert refused(nv.nvmlDeviceGetPowerUsage, h100) == nv.NVML_ERROR_GPU_IS_LOST
finally:
    load.terminate()
    on_instance.terminate()
nv.nvmlShutdown()
print("all as scripted")
