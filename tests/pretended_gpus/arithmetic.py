"""Replaces torch's CUDA kernels by its CPU kernels, on the same bytes, and tells the pretended GPU what each touches.

The allocator, streams, events, plain copies, autograd and autocast stay torch's own.
"""

import ctypes
import warnings
from contextlib import contextmanager
from functools import cache, partial

import torch

# These launch no kernel.
KEPT = {
    *("empty", "empty_strided", "resize_", "set_", "is_set_to", "record_stream", "_local_scalar_dense"),
    *("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "_efficientzerotensor"),
}
# torch would break these down into the slow kernels that it has for a GPU without cuDNN.
ALSO_REPLACED = "aten::convolution", "aten::convolution_backward"
TAKING_CPU_INDICES = "index", "_index_put_impl_"

_cuda = ctypes.CDLL("libcuda.so.1")
_library = torch.library.Library("aten", "IMPL")


class Access(ctypes.Structure):
    """Mirrors Access in machine.h."""

    _fields_ = ("begin", ctypes.c_size_t), ("end", ctypes.c_size_t), ("writes", ctypes.c_bool)


def replace_torch_kernels(_):
    plain_copy = torch.library.get_kernel("aten::copy_", "CUDA")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that kernels are being overridden
        for name in [*torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"), *ALSO_REPLACED]:
            namespace, name = name.split("::")
            if namespace == "aten" and name.partition(".")[0] not in KEPT:
                _library.impl(name, partial(run_on_host, name), "CUDA")
        _library.impl("copy_", partial(copy, plain_copy), "CUDA", with_keyset=True)
    torch.cuda._sleep = lambda _: queue("sleep", torch.device("cuda", torch.cuda.current_device()), [], [])
    torch.backends.cudnn.enabled = False
    for fused_attention in "flash", "mem_efficient", "cudnn":
        getattr(torch.backends.cuda, f"enable_{fused_attention}_sdp")(False)
    torch.distributed.init_process_group = partial(start_over_gloo, torch.distributed.init_process_group)


def start_over_gloo(init_process_group, backend=None, *arguments, **keywords):
    """Whatever the program asks for, since NCCL needs hardware."""
    return init_process_group("gloo", *arguments, **keywords)


def copy(plain_copy, keys, target, source, non_blocking=False):
    layouts = {(each.dtype, each.shape, each.stride()) for each in (target, source)}
    if len(layouts) == 1 and span_of(source) == source.nbytes and not source.is_conj():
        return plain_copy.call_boxed(keys, target, source, non_blocking)  # which is one cudaMemcpyAsync
    device = (target if target.is_cuda else source).device
    on_host(target).copy_(on_host(source))
    queue("torch.copy_", device, [source], [target])
    if target.device != source.device and not non_blocking:
        torch.cuda.current_stream(device).synchronize()
    return target


@cache
def operator_named(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def run_on_host(name, /, *arguments, **keywords):
    if name in ("_softmax", "_log_softmax") and arguments[2]:  # only CUDA's kernels widen their input themselves
        arguments = arguments[0].float(), arguments[1], False
    operator, inputs = operator_named(name), tensors_in([*arguments, *keywords.values()])
    device = device_of(operator, inputs, keywords.get("device"))
    by_name = dict(zip((each.name for each in operator._schema.arguments), arguments, strict=False)) | keywords
    written = tensors_in([by_name.get(each.name) for each in operator._schema.arguments if each.is_write])
    views = {id(each): on_host(each) for each in inputs}

    def to_host(value):
        if isinstance(value, torch.device):
            return torch.device("cpu")
        return None if isinstance(value, torch.Generator) else views.get(id(value), value)

    def to_device(result):
        if not isinstance(result, torch.Tensor):
            return result
        if (same := next((each for each in inputs if views[id(each)] is result), None)) is not None:
            return same
        written.append(torch.empty_like(result, device=device))
        on_host(written[-1]).copy_(result)
        return written[-1]

    with drawing_from(operator, by_name.get("generator") or torch.cuda.default_generators[device.index]):
        results = operator(
            *mapped(to_host, arguments), **{key: mapped(to_host, each) for key, each in keywords.items()}
        )
    for tensor in written:
        if tensor.shape != (view := views[id(tensor)]).shape:  # an `out` that was empty
            on_host(tensor.resize_(view.shape)).copy_(view)
    results = mapped(to_device, results)
    queue(f"torch.{name.partition('.')[0]}", device, inputs, written)
    if isinstance(results, bool | int | float):  # the host waits for an answer
        torch.cuda.current_stream(device).synchronize()
    return results


def tensors_in(values):
    if isinstance(values, list | tuple):
        return [tensor for each in values for tensor in tensors_in(each)]
    return [values] if isinstance(values, torch.Tensor) else []


def mapped(change, values):
    if isinstance(values, list | tuple):
        return (list if isinstance(values, list) else tuple)(mapped(change, each) for each in values)
    return change(values)


def device_of(operator, tensors, named):
    """As on a GPU, a CPU tensor may take part only as a number or as indices."""
    if operator.overloadpacket.__name__ in TAKING_CPU_INDICES and tensors[0].is_cuda:
        return tensors[0].device
    devices = {each.device for each in tensors if each.is_cuda or each.ndim} or {torch.empty(0, device=named).device}
    if len(devices) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {operator} found {devices}")
    return devices.pop()


@contextmanager
def drawing_from(operator, generator):
    """A random operator draws on the CPU, but by the state of the GPU's generator, which it moves on."""
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        yield
        return
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(hash((generator.initial_seed(), generator.get_offset())))
        generator.set_offset(generator.get_offset() + 4)
        yield


def span_of(tensor):
    """The bytes from its first element to the end of its last."""
    last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.itemsize if tensor.numel() else 0


def on_host(tensor):
    """A CPU tensor of the very same bytes."""
    if not tensor.is_cuda:
        return tensor
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    memory = (ctypes.c_char * span_of(tensor)).from_address(tensor.data_ptr())
    return torch.frombuffer(memory, dtype=tensor.dtype).as_strided(tensor.shape, tensor.stride())


def queue(name, device, read, written):
    uses = [(each, False) for each in read] + [(each, True) for each in written]
    accesses = [(each.data_ptr(), each.data_ptr() + span_of(each), writes) for each, writes in uses if each.is_cuda]
    stream = ctypes.c_void_p(torch.cuda.current_stream(device).cuda_stream)
    _cuda.pretended_operation(device.index, stream, name.encode(), (Access * len(accesses))(*accesses), len(accesses))
