"""A load that needs only the driver: a kernel that spins, and that the driver itself compiles."""

from __future__ import annotations

import ctypes
import sys
import time

from .cards import MIB

MULTIPROCESSOR_COUNT = 16
KERNEL_S = 0.1

# Multiplies and adds for a number of nanoseconds.
SPIN_PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 nanoseconds, .param .u64 sink) {
    .reg .u64 %end, %now, %out;
    .reg .f32 %x;
    .reg .pred %more;
    ld.param.u64 %end, [nanoseconds];
    ld.param.u64 %out, [sink];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
    mov.f32 %x, 0f3F800000;
again:
    fma.rn.f32 %x, %x, 0f3F000000, 0f3F800000;
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %more, %now, %end;
    @%more bra again;
    st.f32 [%out], %x;
    ret;
}
"""


class Spinner:
    """Uses the first card of CUDA_VISIBLE_DEVICES. Without `blocks`, it fills each SM with one."""

    def __init__(self, library: str, mib: int, blocks: int | None) -> None:
        try:
            self.library = ctypes.CDLL(library)
        except OSError as error:
            sys.exit(f"{error}; a container needs the driver's `compute` capability")
        device, sms = ctypes.c_int(), ctypes.c_int()
        context, module, self.kernel = (ctypes.c_void_p() for _ in range(3))
        self.memory = ctypes.c_uint64()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", ctypes.byref(device), 0)
        self.call("cuDeviceGetAttribute", ctypes.byref(sms), MULTIPROCESSOR_COUNT, device)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxSetCurrent", context)
        self.call("cuModuleLoadData", ctypes.byref(module), SPIN_PTX)
        self.call("cuModuleGetFunction", ctypes.byref(self.kernel), module, b"spin")
        self.call("cuMemAlloc_v2", ctypes.byref(self.memory), ctypes.c_size_t(mib * MIB))
        self.blocks = blocks or sms.value

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, name)(*arguments):
            sys.exit(f"{name} failed with CUDA error {status}")

    def spin(self, seconds: float) -> float:
        """Returns for how many seconds the card was busy."""
        started = time.monotonic()
        while (left_s := started + seconds - time.monotonic()) > 0:
            nanoseconds = ctypes.c_uint64(int(1e9 * min(left_s, KERNEL_S)))
            parameters = (ctypes.c_void_p * 2)(*map(ctypes.addressof, (nanoseconds, self.memory)))
            shape = (self.blocks, 1, 1, 256, 1, 1)
            self.call("cuLaunchKernel", self.kernel, *shape, 0, None, parameters, None)
            self.call("cuCtxSynchronize")
        return time.monotonic() - started
