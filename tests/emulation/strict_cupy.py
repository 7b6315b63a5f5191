"""A stand-in for CuPy 14.0 that computes with NumPy, and counts what would cross to a GPU.

It offers no name or keyword that CuPy lacks. It is stricter in one way: a host array is refused
as an operand, an index or an assigned value, even where CuPy would upload it without a word.
The real `array_api_compat.cupy` runs on top of it.
"""

import operator
import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np

# "uploads", "uploaded bytes", "downloaded bytes", "waits" for the device, and "operations".
traffic = Counter()

# What CuPy takes from NumPy as it is.
SHARED = """bool_ int8 int16 int32 int64 intp uint8 uint16 uint32 uint64 float32 float64 complex64
    complex128 dtype inf nan pi newaxis finfo iinfo issubdtype integer signedinteger floating number
    unsignedinteger complexfloating broadcast_shapes"""
CREATING = "arange eye full linspace ones zeros"
UFUNCS = """abs add arccos arccosh arcsin arcsinh arctan arctan2 arctanh ceil conj copysign cos
    divide exp exp2 expm1 floor fmax fmin frexp invert isfinite isinf isnan ldexp left_shift log
    log1p log2 logical_and logical_not logical_or maximum minimum multiply power right_shift rint
    sign sin sqrt square subtract tanh trunc"""
FUNCTIONS = """all any argmax argmin argpartition argsort ascontiguousarray asfortranarray
    broadcast_arrays broadcast_to concatenate count_nonzero cumprod cumsum diagonal diff expand_dims
    flip full_like hstack isin matmul max mean median min moveaxis nan_to_num ones_like outer prod
    real repeat reshape roll round searchsorted sort squeeze stack std sum swapaxes take
    take_along_axis tensordot tile trace transpose tril triu var where zeros_like"""
WAITING = "bincount flatnonzero nonzero unique"  # the size of the result depends on the values
METHODS = """all any argmax argmin argsort astype clip copy cumsum fill max mean min ravel reshape
    round squeeze std sum swapaxes take transpose view"""
LINALG = "cholesky eigvalsh inv lstsq norm pinv qr solve svd"
ABSENT_KEYWORDS = {"where", "initial", "stable", "mode", "device", "hermitian", "sorted"}
ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul"


class Device(nullcontext):
    id = 0
    compute_capability = property(lambda self: "{major}{minor}".format(**card))

    def __eq__(self, other):
        return isinstance(other, Device)

    def __repr__(self):
        return "<CUDA Device 0>"


class ndarray:
    __module__ = "cupy"
    __array_ufunc__ = None  # so that NumPy's operators defer to those below
    __hash__ = None
    device = Device()

    def __init__(self, values):
        self._values = np.asarray(values)
        if self._values.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {self._values.dtype}")

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_function__(self, function, *args):
        if function in (np.ndim, np.shape, np.size):
            return function(self._values)
        raise TypeError(f"numpy.{function.__name__} was given a device array")

    def get(self):
        traffic.update({"waits": 1, "downloaded bytes": self.nbytes})
        return self._values.copy()

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        return ndarray(self._values[_index(index)])

    def __setitem__(self, index, value):
        self._values[_index(index)] = _operand(value)

    def __repr__(self):
        return f"device {self._values!r}"


def _operand(value):
    if isinstance(value, ndarray):
        return value._values
    if isinstance(value, int | float | complex | np.number | np.bool_):
        return value
    raise TypeError(f"a {type(value).__name__} on the host was mixed with a device array")


def _index(index):
    parts = index if isinstance(index, tuple) else (index,)
    for part in parts:
        if isinstance(part, ndarray):
            traffic.update(operations=1, waits=int(part.dtype == bool))
    plain = slice | type(None) | type(...)
    taken = tuple(part if isinstance(part, plain) else _operand(part) for part in parts)
    return taken if any(part is ... for part in taken) else (*taken, ...)  # a view, even if 0-d


def _argument(value):
    if isinstance(value, list | tuple):
        return type(value)(_argument(part) for part in value)
    return _operand(value) if isinstance(value, ndarray | np.ndarray) else value


def _result(value):
    if isinstance(value, list | tuple):
        return tuple(_result(part) for part in value)
    return None if value is None else ndarray(value)


def _on_device(function, *, convert=_argument, waits=0, takes_array=False):
    def call(*args, **keywords):
        if absent := ABSENT_KEYWORDS & set(keywords):
            raise TypeError(f"CuPy's {function.__name__} has no keyword {absent}")
        if takes_array:
            first = args[0] if isinstance(args[0], list | tuple) else args[:1]
            if not all(isinstance(part, ndarray) for part in first):
                raise TypeError(f"CuPy's {function.__name__} needs a device array")
        traffic.update(operations=1, waits=waits)
        given = {name: _argument(value) for name, value in keywords.items()}
        with np.errstate(all="ignore"):  # a GPU does not warn
            return _result(function(*map(convert, args), **given))

    call.__name__ = function.__name__
    return call


def matmul(a, b):
    """Backward along the shared axis, since cuBLAS does not round as the host's BLAS does."""
    return np.flip(a, -1).copy() @ np.flip(b, -min(b.ndim, 2)).copy()


def _reflected(function):
    return lambda a, b: function(b, a)


def _downloading(convert):
    return lambda self, *args: convert(self.get(), *args)


for _name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "flags", "strides"):
    setattr(ndarray, _name, property(operator.attrgetter(f"_values.{_name}")))
for _name in ("T", "mT", "real"):
    setattr(ndarray, _name, property(_on_device(lambda a, name=_name: getattr(a, name))))
for _name in METHODS.split():
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name)))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert", *ARITHMETIC.split()):
    _function = matmul if _name == "matmul" else getattr(operator, f"__{_name}__")
    setattr(ndarray, f"__{_name}__", _on_device(_function, convert=_operand))
    if _name in ARITHMETIC.split():
        setattr(ndarray, f"__r{_name}__", _on_device(_reflected(_function), convert=_operand))
    if _name in ARITHMETIC.split()[:-1]:
        _function = getattr(operator, f"__i{_name}__")
        setattr(ndarray, f"__i{_name}__", _on_device(_function, convert=_operand))
# There is no __index__, so a 0-d array cannot bound a slice or a range.
for _name in ("__bool__", "__int__", "__float__", "__format__", "item", "tolist"):
    setattr(ndarray, _name, _downloading(getattr(np.ndarray, _name)))


def asarray(values, dtype=None, copy=None):
    if isinstance(values, ndarray):
        same = np.array(values._values, dtype=dtype, copy=copy)
        return values if same is values._values else ndarray(same)
    uploaded = ndarray(np.array(values, dtype=dtype))
    traffic.update({"uploads": 1, "uploaded bytes": uploaded.nbytes})
    return uploaded


def empty(shape, dtype=None):
    """With all bits set, as NaN or -1, so that reading before writing shows."""
    values = np.empty(shape, dtype=dtype)
    values.reshape(-1).view(np.uint8)[:] = 1 if values.dtype == bool else 255
    return ndarray(values)


def eigh(matrices):
    """cuSOLVER's signs are not LAPACK's."""
    values, vectors = np.linalg.eigh(matrices)
    return values, vectors * (-1.0) ** np.arange(vectors.shape[-1])


def repeat(values, repeats, axis=None):
    if isinstance(repeats, np.ndarray):
        raise ValueError("CuPy 14.0 takes no array of repeats")
    return np.repeat(values, repeats, axis)


def _module(name, **members):
    module = ModuleType(name)
    module.__spec__ = ModuleSpec(name, None)
    vars(module).update(members)
    return module


def _wrapped(library, names, **options):
    return {name: _on_device(getattr(library, name), **options) for name in names.split()}


card = {"name": b"Stand-in", "totalGlobalMem": 1 << 30, "major": 7, "minor": 5}
_runtime = SimpleNamespace(
    CUDARuntimeError=RuntimeError,
    getDevice=lambda: 0,
    getDeviceCount=lambda: 1,
    getDeviceProperties=lambda number: card,
    memGetInfo=lambda: (1 << 30, 1 << 30),
    runtimeGetVersion=lambda: 13000,
    driverGetVersion=lambda: 13000,
)
_pool = SimpleNamespace(total_bytes=int, free_bytes=int, get_limit=int)
cuda = _module(
    "cupy.cuda", Device=Device, runtime=_runtime, nvrtc=SimpleNamespace(getVersion=lambda: (13, 0))
)
linalg = _module("cupy.linalg", **_wrapped(np.linalg, LINALG), eigh=_on_device(eigh))
fft = _module("cupy.fft", **_wrapped(np.fft, "rfft irfft"))
cupy = _module(
    "cupy",
    **{name: getattr(np, name) for name in SHARED.split()},
    **_wrapped(np, CREATING),
    **_wrapped(np, UFUNCS, convert=_operand),
    **_wrapped(np, FUNCTIONS, takes_array=True),
    **_wrapped(np, WAITING, takes_array=True, waits=1),
    __version__="14.0.1",
    ndarray=ndarray,
    asarray=asarray,
    array=asarray,
    empty=empty,
    empty_like=lambda like, dtype=None: empty(like.shape, dtype or like.dtype),
    get_default_memory_pool=lambda: _pool,
    cuda=cuda,
    linalg=linalg,
    fft=fft,
)
cupy.repeat = _on_device(repeat, takes_array=True)
cupy.add.at = _on_device(np.add.at)


@contextmanager
def installed():
    """Within this block, `import cupy` gives the stand-in."""
    modules = (cupy, cuda, linalg, fft, _module("cupy.cuda.device", Device=Device))
    sys.modules.update({module.__name__: module for module in modules})
    traffic.clear()
    try:
        yield cupy
    finally:
        for module in modules:
            del sys.modules[module.__name__]
