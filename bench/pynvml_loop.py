"""Reads the sampler's figures from an H100 the plain way, all at each tick, and keeps only sums."""

import time

import pynvml as nvml

THROTTLE_FIELDS = [74, 82, 269, 270, 271]
LINK_FIELDS = [(field, link) for field in [138, 139, 161, 162, 163] for link in range(18)]


def main() -> None:
    nvml.nvmlInit()
    cards = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
    sample = nvml.nvmlGpmSampleAlloc()
    total = 0
    for second in range(1 << 31):
        for card in cards:
            total += glance(card)
            if second % 5 == 0:
                total += tick(card)
                nvml.nvmlGpmSampleGet(card, sample)
        time.sleep(1 - time.monotonic() % 1)


def glance(card: object) -> int:
    total: int = nvml.nvmlDeviceGetUtilizationRates(card).gpu
    total += nvml.nvmlDeviceGetPowerUsage(card)
    total += nvml.nvmlDeviceGetMemoryInfo(card, nvml.nvmlMemory_v2).used
    total += nvml.nvmlDeviceGetEncoderUtilization(card)[0]
    total += nvml.nvmlDeviceGetDecoderUtilization(card)[0]
    return total


def tick(card: object) -> int:
    total: int = nvml.nvmlDeviceGetTotalEnergyConsumption(card)
    _, samples = nvml.nvmlDeviceGetSamples(card, nvml.NVML_GPU_UTILIZATION_SAMPLES, 0)
    total += sum(sample.sampleValue.uiVal for sample in samples)
    fields = nvml.nvmlDeviceGetFieldValues(card, THROTTLE_FIELDS + LINK_FIELDS)
    total += sum(field.value.ullVal for field in fields)
    total += nvml.nvmlDeviceGetClockInfo(card, nvml.NVML_CLOCK_SM)
    total += nvml.nvmlDeviceGetPcieReplayCounter(card)
    total += nvml.nvmlDeviceGetTemperature(card, nvml.NVML_TEMPERATURE_GPU)
    for kind in [0, 1]:
        total += nvml.nvmlDeviceGetTotalEccErrors(card, kind, nvml.NVML_VOLATILE_ECC)
    return total


if __name__ == "__main__":
    main()
