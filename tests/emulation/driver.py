"""A stand-in for CuPy's launcher that runs the real kernel source on the host."""

import ctypes
import hashlib
import os
import re
import subprocess
import threading
from pathlib import Path

import numpy as np

from gpudep.primitives.cuda import launcher
from tests.emulation import strict_cupy

HEADER = Path(__file__).with_name("cuda_on_host.h")
C_TYPES = {
    "double": "float64", "float": "float32", "i64": "int64", "u64": "uint64", "int": "int32",
    "u32": "uint32", "short": "int16", "u16": "uint16", "u8": "uint8", "bool": "bool",
}  # fmt: skip
FAULTS = {1: "lanes of one warp wait at different barriers", 2: "wrote past its shared memory"}


def signatures(text):
    """Each kernel's parameters, as (C type, is a pointer)."""
    kernels = re.findall(
        r"^KERNEL\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\((.*?)\)", text, re.M | re.S
    )
    return {
        name: [(re.search(r"(?:const )?(\w+)", p.strip())[1], "*" in p) for p in listed.split(",")]
        for name, listed in kernels
    }


class EmulatedDriver:
    """A small GPU: two multiprocessors with a T4's shared memory."""

    def __init__(self, build_folder):
        self.folder, self.libraries, self.lock = build_folder, {}, threading.Lock()
        self.card = launcher.Limits(multiprocessors=2, shared_bytes=64 << 10)

    def limits(self):
        return self.card

    def build(self, file):
        text = launcher.source(file)
        kernels = signatures(text)
        for name in kernels:
            text += (
                f'\nextern "C" int launch_{name}(const unsigned* shape, void** args)'
                f" {{ return emulator::launch({name}, shape, args); }}"
            )
        text = HEADER.read_text() + text
        library = self.folder / f"{hashlib.sha256(text.encode()).hexdigest()[:20]}.so"
        if not library.exists():
            partial = library.with_suffix(f".{os.getpid()}")
            command = ["g++", "-std=c++20", "-O1", "-shared", "-fPIC", "-fno-strict-aliasing"]
            command += ["-fcf-protection=none", "-fno-gnu-unique", "-xc++", "-", "-o", partial]
            subprocess.run(command, input=text, text=True, check=True)
            partial.replace(library)
        return ctypes.CDLL(str(library)), kernels

    def run(self, file, name, grid, block, args, shared):
        assert block % 32 == 0 and block <= 1024 and shared <= self.card.shared_bytes
        assert grid[0] < 2**31 and all(size <= 65535 for size in grid[1:])
        strict_cupy.traffic.update(operations=1)
        with self.lock:
            if file not in self.libraries:
                self.libraries[file] = self.build(file)
            library, kernels = self.libraries[file]
            values = [c_value(*pair) for pair in zip(args, kernels[name], strict=True)]
            pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            shape = (ctypes.c_uint * 5)(*(*grid, 1, 1)[:3], block, shared)
            fault = getattr(library, f"launch_{name}")(shape, pointers)
        assert not fault, f"{name}: {FAULTS[fault]}"


def c_value(value, parameter):
    """A kernel argument, checked against the parameter's type, which a GPU would not do."""
    kind, is_pointer = parameter
    if is_pointer and not isinstance(value, strict_cupy.ndarray):
        assert not isinstance(value, np.ndarray), f"a host array was passed for a {kind}*"
        assert value == 0, f"a scalar was passed for a {kind}*"
        return ctypes.c_void_p(None)
    assert value.dtype == C_TYPES.get(kind, value.dtype), f"{value.dtype} was passed for {kind}"
    if is_pointer:
        return ctypes.c_void_p(value._values.ctypes.data)
    return {"i64": ctypes.c_longlong, "double": ctypes.c_double}[kind](value)
