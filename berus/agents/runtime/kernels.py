"""Loops over arrays in machine code, and the loop that calls a list of them.

They are written in LLVM's assembly language, and llvmlite compiles each once in a process. All take
the same arguments, and return false to end the list. Most work on `LANES` elements at a time, so
they read and write up to `MARGIN` bytes past the end of an array.
"""

import ctypes
import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from berus.agents.runtime.numpy_ops import Unsupported

LANES = 8
MARGIN = 8 * LANES

_ARGUMENTS = "ptr %arena, ptr %out, ptr %a, ptr %b, ptr %c, i64 %n, i64 %k, i64 %stride"
_COMPARISONS = {
    "equal": ("oeq", "eq", "eq"),
    "not_equal": ("une", "ne", "ne"),
    "less": ("olt", "slt", "ult"),
    "less_equal": ("ole", "sle", "ule"),
    "greater": ("ogt", "sgt", "ugt"),
    "greater_equal": ("oge", "sge", "uge"),
}
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", None, None),
    "logical_and": (None, None, "and"),
    "logical_or": (None, None, "or"),
}
_INTRINSICS = {
    "maximum": ("maximum", "smax", "umax"),
    "minimum": ("minimum", "smin", "umin"),
    "power": ("pow", None, None),
    "absolute": ("fabs", None, None),
    **{name: (name, None, None) for name in ("cos", "exp", "floor", "log", "sin", "sqrt", "tanh")},
}
"""These three go from a ufunc's name to its form for floats, signed integers and the rest."""

_lock = threading.Lock()
_numbers = itertools.count()


@functools.cache
def elementwise(name: str, dtype: np.dtype[Any], arity: int, result: np.dtype[Any]) -> int:
    """`out[i] = name(a[i], b[i])` for `i < n`. `name` is a ufunc's, "cast", or "where" on `c`."""
    operands = [("a", dtype), ("b", dtype), ("c", np.dtype(bool))][:arity]
    loads = "".join(_load(f"%{x}.i", f"%{x}", "%i", kind) for x, kind in operands)
    body = _operation(name, dtype, ["%a.i", "%b.i"][:arity], result)
    return _compiled(_loop("i", "%n", LANES, loads + body + _store("%y", "%i", result)))


@functools.cache
def reduction(name: str, dtype: np.dtype[Any]) -> int:
    """Folds the `k` rows of `a`, [k, n], with the ufunc of that name. `k` is at least 2."""
    first = _load("%first", "%a", "%i", dtype) + "%folds = sub i64 %k, 1\n"
    fold = f"""
        %row = mul i64 %j.next, %n
        %at = add i64 %row, %i
        {_load("%term", "%a", "%at", dtype)}
        {_operation(name, dtype, ["%sum", "%term"], dtype)}"""
    carried = f"%sum = phi {_vector(dtype)} [%first, %j.before], [%y, %j.end]"
    body = first + _loop("j", "%folds", 1, fold, carried) + _store("%y", "%i", dtype)
    return _compiled(_loop("i", "%n", LANES, body))


@functools.cache
def product(dtype: np.dtype[Any], width: int, sparse: bool) -> int:
    """`width` columns of `a @ b`, for `a` of [n, k]. A row of `b` or `out` has `stride` elements.

    If `sparse`, it skips the rows of `b` for which `a` is 0.
    """
    scalar, vector = _scalar(dtype), _vector(dtype, width)
    term = f"""
        %at = add i64 %row, %j
        {_load("%x", "%a", "%at", dtype, 1)}
        %number = extractelement <1 x {scalar}> %x, i32 0
        %counts = fcmp {"une" if sparse else "true"} {scalar} %number, 0.0
        br i1 %counts, label %add, label %join
    add:
        %xs = shufflevector <1 x {scalar}> %x, <1 x {scalar}> %x, <{width} x i32> zeroinitializer
        %from = mul i64 %j, %stride
        {_load("%w", "%b", "%from", dtype, width)}
        %more = call {vector} @llvm.fmuladd({vector} %xs, {vector} %w, {vector} %sum)
        br label %join
    join:
        %y = phi {vector} [%sum, %j.body], [%more, %add]"""
    carried = f"%sum = phi {vector} [zeroinitializer, %j.before], [%y, %j.end]"
    body = "%row = mul i64 %i, %k\n%to = mul i64 %i, %stride\n" + _loop("j", "%k", 1, term, carried)
    return _compiled(_loop("i", "%n", 1, body + _store("%y", "%to", dtype, width)))


@functools.cache
def take(dtype: np.dtype[Any]) -> int:
    """`out[i]` becomes the element that lies `a[i]` bytes into the arena, for `i < n`."""
    body = f"""
        %place = getelementptr i32, ptr %a, i64 %i
        %offset = load i32, ptr %place
        %source = getelementptr i8, ptr %arena, i32 %offset
        {_load("%y", "%source", "0", dtype, 1)}
        {_store("%y", "%i", dtype, 1)}"""
    return _compiled(_loop("i", "%n", 1, body))


@functools.cache
def require() -> int:
    """Ends the list unless `a[0]` is true."""
    return _compiled("%byte = load i8, ptr %a\n%holds = icmp ne i8 %byte, 0", result="%holds")


@functools.cache
def runner() -> Callable[[int, int, int], bool]:
    """Calls kernels in turn, given the arena's address, the list's, and the list's length.

    An entry is eight int64s: a kernel's address, the offsets of `out`, `a`, `b` and `c` in the
    arena, `n`, `k` and `stride`. It returns whether it got to the end.
    """
    fields = "".join(f"%f{i} = extractelement <8 x i64> %entry, i32 {i}\n" for i in range(8))
    places = "".join(f"%p{i} = getelementptr i8, ptr %arena, i64 %f{i}\n" for i in range(1, 5))
    body = f"""
        %at = mul i64 %i, 8
        {_load("%entry", "%list", "%at", np.dtype(np.int64))}{fields}{places}
        %kernel = inttoptr i64 %f0 to ptr
        %went_on = call zeroext i1 %kernel(
            ptr %arena, ptr %p1, ptr %p2, ptr %p3, ptr %p4, i64 %f5, i64 %f6, i64 %f7)
        br i1 %went_on, label %passed, label %failed
    failed:
        ret i1 false
    passed:"""
    address = _compiled(_loop("i", "%n", 1, body), "ptr %arena, ptr %list, i64 %n")
    signature = ctypes.PYFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    return signature(address)


def _operation(name: str, dtype: np.dtype[Any], operands: list[str], result: np.dtype[Any]) -> str:
    """Sets `%y`."""
    vector, kind = _vector(dtype), {"f": 0, "i": 1}.get(dtype.kind, 2)
    listed = ", ".join(operands)
    if name == "cast" and result.kind != "b":
        return _cast(dtype, result)
    if name == "cast":
        return _operation("not_equal", dtype, [*operands, "zeroinitializer"], result)
    if name == "where":
        mask = f"<{LANES} x i1>"
        return f"""
            %mask = trunc <{LANES} x i8> %c.i to {mask}
            %y = select {mask} %mask, {vector} %a.i, {vector} %b.i"""
    if name in _COMPARISONS:
        return f"""
            %bits = {"icmp" if kind else "fcmp"} {_COMPARISONS[name][kind]} {vector} {listed}
            %y = zext <{LANES} x i1> %bits to <{LANES} x i8>"""
    is_logic = name.startswith("logical") or name in _INTRINSICS
    if result == dtype and (dtype.kind != "b" or is_logic):
        if name in _INSTRUCTIONS and (form := _INSTRUCTIONS[name][kind]):
            return f"%y = {form} {vector} {listed}\n"
        if name in _INTRINSICS and (form := _INTRINSICS[name][kind]):
            return (
                f"%y = call {vector} @llvm.{form}({', '.join(f'{vector} {x}' for x in operands)})"
            )
    raise Unsupported(f"{name} on {dtype}")


def _cast(dtype: np.dtype[Any], result: np.dtype[Any]) -> str:
    old, new, sign = _vector(dtype), _vector(result), "s" if dtype.kind == "i" else "u"
    widens = result.itemsize > dtype.itemsize
    if dtype.kind == "f" and result.kind != "f":
        return f"%y = call {new} @llvm.fpto{'s' if result.kind == 'i' else 'u'}i.sat({old} %a.i)"
    if result.kind == "f":
        form = ("fpext" if widens else "fptrunc") if dtype.kind == "f" else f"{sign}itofp"
    else:
        form = ("sext" if sign == "s" else "zext") if widens else "trunc"
    return f"%y = {'bitcast' if old == new else form} {old} %a.i to {new}"


def _loop(index: str, end: str, step: int, body: str, carried: str = "") -> str:
    """Runs `body` at least once. `carried` holds the phi nodes of what passes between its turns."""
    return f"""
        br label %{index}.before
    {index}.before:
        br label %{index}.body
    {index}.body:
        %{index} = phi i64 [0, %{index}.before], [%{index}.next, %{index}.end]
        {carried}
        %{index}.next = add i64 %{index}, {step}
        {body}
        br label %{index}.end
    {index}.end:
        %{index}.again = icmp slt i64 %{index}.next, {end}
        br i1 %{index}.again, label %{index}.body, label %{index}.after
    {index}.after:
    """


def _load(name: str, array: str, index: str, dtype: np.dtype[Any], lanes: int = LANES) -> str:
    return f"""
        {name}.at = getelementptr {_scalar(dtype)}, ptr {array}, i64 {index}
        {name} = load {_vector(dtype, lanes)}, ptr {name}.at, align 1
    """


def _store(name: str, index: str, dtype: np.dtype[Any], lanes: int = LANES) -> str:
    return f"""
        %out.at = getelementptr {_scalar(dtype)}, ptr %out, i64 {index}
        store {_vector(dtype, lanes)} {name}, ptr %out.at, align 1
    """


def _scalar(dtype: np.dtype[Any]) -> str:
    if dtype.kind != "f":
        return f"i{8 * dtype.itemsize}"
    if dtype == np.float16:
        raise Unsupported("half precision")
    return "float" if dtype == np.float32 else "double"


def _vector(dtype: np.dtype[Any], lanes: int = LANES) -> str:
    return f"<{lanes} x {_scalar(dtype)}>"


def _compiled(body: str, arguments: str = _ARGUMENTS, result: str = "true") -> int:
    """The address of a function with that body."""
    with _lock:
        engine, name = _engine(), f"kernel{next(_numbers)}"
        source = f"define zeroext i1 @{name}({arguments}) {{\n{body}\nret i1 {result}\n}}"
        module = llvm.parse_assembly(source)
        module.verify()
        engine.add_module(module)
        engine.finalize_object()
        return int(engine.get_function_address(name))


@functools.cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(cpu, features, jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
