"""Reads what the sampler reads from cards without GPM, as often, and keeps only sums."""

import contextlib
import time

import pynvml as nvml

FIELDS = [74, 82, 138, 139, 201, 203, 38, 45, 52, 59, 269, 270, 271]


def main() -> None:
    nvml.nvmlInit()
    cards = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
    total = 0
    for second in range(1 << 31):
        for card in cards:
            total += nvml.nvmlDeviceGetUtilizationRates(card).gpu + nvml.nvmlDeviceGetPowerUsage(
                card
            )
            total += nvml.nvmlDeviceGetMemoryInfo(card, nvml.nvmlMemory_v2).used
            if second % 5 == 0:
                total += tick(card)
        time.sleep(1 - time.monotonic() % 1)


def tick(card: object) -> int:
    total: int = nvml.nvmlDeviceGetTotalEnergyConsumption(card)
    _, samples = nvml.nvmlDeviceGetSamples(card, nvml.NVML_GPU_UTILIZATION_SAMPLES, 0)
    total += sum(sample.sampleValue.uiVal for sample in samples)
    total += sum(field.value.ullVal for field in nvml.nvmlDeviceGetFieldValues(card, FIELDS))
    total += nvml.nvmlDeviceGetClockInfo(card, nvml.NVML_CLOCK_SM)
    total += nvml.nvmlDeviceGetCurrentClocksEventReasons(
        card
    ) + nvml.nvmlDeviceGetPcieReplayCounter(card)
    for kind in [0, 1]:
        total += nvml.nvmlDeviceGetTotalEccErrors(card, kind, nvml.NVML_VOLATILE_ECC)
        total += nvml.nvmlDeviceGetPcieThroughput(card, kind)
    with contextlib.suppress(nvml.NVMLError):
        total += nvml.nvmlDeviceGetTemperature(card, nvml.NVML_TEMPERATURE_GPU)
    return total


if __name__ == "__main__":
    main()
