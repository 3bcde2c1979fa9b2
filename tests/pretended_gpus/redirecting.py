"""Leads CuPy and DALI to the pretended GPUs. Preloading is enough for torch, but these two bring a runtime each."""

import ctypes
import mmap
import re
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

_NOT_SUPPORTED = 801

_cuda, _libc = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None)
_cuda.pretended_call.restype = ctypes.c_void_p


@cache
def _address_of(call):
    """Of our version of a call or, if there is none, of a function that reports its name."""

    def report():
        _cuda.pretended_fault(f"unknown call: {call}".encode())
        return _NOT_SUPPORTED

    if address := _cuda.pretended_call(call.encode()):
        return address
    callback = ctypes.CFUNCTYPE(ctypes.c_int)(report)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))  # it must outlive Python's shutdown
    return ctypes.cast(callback, ctypes.c_void_p).value


def redirect_bindings(module):
    """CuPy takes each call's address from a table in NVIDIA's Cython bindings."""
    for call, capsule in module.__pyx_capi__.items():
        ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(capsule), ctypes.c_void_p(_address_of(call)))


def redirect_dali(backend):
    """DALI and nvImageCodec link the runtime statically, but keep its symbols."""
    folder = Path(backend.__file__).parent
    libraries = [*folder.glob("libdali*.so"), *folder.glob(f"*{sysconfig.get_config_var('EXT_SUFFIX')}")]
    for path in [*libraries, folder.with_name("nvimgcodec") / "libnvimgcodec.so.0"]:
        link_map = ctypes.CDLL(path)._handle  # which starts with the address that the library is loaded at
        base = ctypes.c_size_t.from_address(link_map).value
        symbols = subprocess.check_output(["nm", "--no-sort", "--defined-only", path])
        for offset, call in re.findall(rb"^(\w+) [tT] (_*cuda[A-Z]\w*)$", symbols, re.MULTILINE):
            # Of the runtime's internal calls, those that register kernels can stay as they are.
            if call.startswith(b"cuda") or _cuda.pretended_call(call):
                _write_jump(base + int(offset, 16), _address_of(call.decode()))


def _write_jump(address, target):
    code = b"\x49\xbb" + target.to_bytes(8, "little") + b"\x41\xff\xe3"  # mov r11, target; jmp r11
    page = address & -mmap.PAGESIZE
    anything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    _libc.mprotect(ctypes.c_void_p(page), ctypes.c_size_t(address + len(code) - page), anything)
    ctypes.memmove(address, code, len(code))
