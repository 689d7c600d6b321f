"""Writes functions in LLVM's assembly language, and has llvmlite compile them."""

import functools
import itertools
import struct
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import llvmlite.binding as llvm
import numpy as np

from berus.errors import Unsupported

Scalar: TypeAlias = str | int
"""An int64 or a pointer: a register's name, or a number."""
Dtype: TypeAlias = np.dtype[Any]

BOOL: Dtype = np.dtype(bool)

_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "fmod": ("frem", "srem", "urem"),
    "bitwise_and": (None, "and", "and"),
    "bitwise_or": (None, "or", "or"),
    "bitwise_xor": (None, "xor", "xor"),
    "left_shift": (None, "shl", "shl"),
    "right_shift": (None, "ashr", "lshr"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "greater": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    "greater_equal": ("fcmp oge", "icmp sge", "icmp uge"),
}
"""From a ufunc's name to its form for floats, signed integers and the rest."""

_lock = threading.Lock()
_numbers = itertools.count()


class Function:
    """One that is being written. It takes the arena, and a list of int64 parameters."""

    def __init__(self) -> None:
        self._lines = ["entry:"]
        self._block = "entry"
        self._parameters = itertools.count()

    def write(self, line: str) -> None:
        self._lines.append(line)

    def let(self, instruction: str) -> str:
        """The name of the register that gets the instruction's result."""
        self.write(f"%v{len(self._lines)} = {instruction}")
        return f"%v{len(self._lines) - 1}"

    def start(self, block: str) -> None:
        self._block = block
        self.write(f"{block}:")

    def numbers(self, count: int) -> list[str]:
        """The next parameters."""
        places = (self.moved("%list", next(self._parameters), 8) for _ in range(count))
        return [self.let(f"load i64, ptr {place}") for place in places]

    def array(self) -> str:
        """The place in the arena that the next parameter gives."""
        return self.moved("%arena", *self.numbers(1))

    def moved(self, pointer: str, count: Scalar, stride: Scalar = 1) -> str:
        """`count * stride` bytes further on."""
        distance = self.let(f"mul i64 {count}, {stride}")
        return self.let(f"getelementptr i8, ptr {pointer}, i64 {distance}")

    def constant(self, value: Any, dtype: Dtype, lanes: int) -> "Vector":
        """The same in every lane, or a list with a value for each."""
        values = np.broadcast_to(np.array(value).astype(dtype), lanes).tolist()
        if dtype.kind == "f":
            values = ["0x" + struct.pack(">d", x).hex() for x in values]
        listed = ", ".join(f"{_type(dtype)} {str(x).lower()}" for x in values)
        return Vector(self, f"<{listed}>", dtype, lanes)

    def vector(self, number: str) -> "Vector":
        """An int64 as a single lane."""
        return Vector(self, self.let(f"bitcast i64 {number} to <1 x i64>"), np.dtype(np.int64), 1)

    def load(self, pointer: str, dtype: Dtype, lanes: int) -> "Vector":
        """Any byte but 0 is true. Pillow, for one, makes booleans in which it is 255."""
        if dtype == BOOL:
            return self.load(pointer, np.dtype(np.uint8), lanes).cast(BOOL)
        name = self.let(f"load <{lanes} x {_type(dtype)}>, ptr {pointer}, align 1")
        return Vector(self, name, dtype, lanes)

    def store(self, pointer: str, value: "Vector") -> None:
        value = value.cast(np.dtype(np.uint8)) if value.dtype == BOOL else value
        self.write(f"store {value}, ptr {pointer}, align 1")

    def loop(
        self,
        end: Scalar,
        step: int,
        body: Callable[..., Sequence["Vector"] | None],
        carried: Sequence["Vector"] = (),
    ) -> Sequence["Vector"]:
        """Runs `carried = body(index, *carried)` at least once."""
        before, first = self._block, len(self._lines) + 2
        self.write(f"br label %loop{first}")
        self.start(f"loop{first}")
        index, *names = (self.let("") for _ in range(1 + len(carried)))
        results = body(index, *map(Vector.named, carried, names)) or ()
        following = self.let(f"add nsw i64 {index}, {step}")
        sources = [("i64", "0", following)]
        sources += [(x.type, x.name, y.name) for x, y in zip(carried, results, strict=True)]
        for line, (kind, old, new) in enumerate(sources, first):
            self._lines[line] += f"phi {kind} [{old}, %{before}], [{new}, %{self._block}]"
        again = self.let(f"icmp slt i64 {following}, {end}")
        self.write(f"br i1 {again}, label %loop{first}, label %after{first}")
        self.start(f"after{first}")
        return results

    def until(self, body: Callable[[], str]) -> None:
        """Runs `body` until the condition that it gives holds."""
        number = len(self._lines)
        self.write(f"br label %again{number}")
        self.start(f"again{number}")
        self.write(f"br i1 {body()}, label %done{number}, label %again{number}")
        self.start(f"done{number}")

    def when(
        self,
        condition: str,
        body: Callable[[], Sequence["Vector"] | None],
        otherwise: Sequence["Vector"] = (),
    ) -> Sequence["Vector"]:
        """`body() if condition else otherwise`."""
        before, number = self._block, len(self._lines)
        self.write(f"br i1 {condition}, label %then{number}, label %join{number}")
        self.start(f"then{number}")
        results, last = body() or (), self._block
        self.write(f"br label %join{number}")
        self.start(f"join{number}")
        return [
            x.named(self.let(f"phi {x.type} [{x.name}, %{last}], [{y.name}, %{before}]"))
            for x, y in zip(results, otherwise, strict=True)
        ]

    def require(self, condition: str) -> None:
        """Returns 0 unless it holds."""
        number = len(self._lines)
        self.write(f"br i1 {condition}, label %held{number}, label %failed{number}")
        self.start(f"failed{number}")
        self.write("ret i64 0")
        self.start(f"held{number}")

    def compiled(self, result: Scalar = 1) -> int:
        """The function's address."""
        with _lock:
            engine, name = _engine(), f"kernel{next(_numbers)}"
            head = f"define i64 @{name}(ptr %arena, ptr %list) nounwind {{"
            module = llvm.parse_assembly("\n".join([head, *self._lines, f"ret i64 {result} }}"]))
            module.verify()
            engine.add_module(module)
            engine.finalize_object()
            return int(engine.get_function_address(name))


def _operator(name: str) -> Callable[["Vector", Any], "Vector"]:
    return lambda self, other: self.apply(name, other)


class Vector:
    """The lanes of a register. A number beside one stands for a constant of its type."""

    def __init__(self, function: Function, name: str, dtype: Dtype, lanes: int) -> None:
        self.function, self.name, self.dtype, self.lanes = function, name, dtype, lanes
        self.type = f"<{lanes} x {_type(dtype)}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def named(self, name: str) -> "Vector":
        """Another of its type."""
        return Vector(self.function, name, self.dtype, self.lanes)

    def like(self, value: Any) -> "Vector":
        if isinstance(value, Vector):
            return value
        return self.function.constant(value, self.dtype, self.lanes)

    def apply(self, name: str, other: Any) -> "Vector":
        """The ufunc of that name."""
        form = _INSTRUCTIONS.get(name, (None,) * 3)[{"f": 0, "i": 1}.get(self.dtype.kind, 2)]
        if form is None:
            raise Unsupported(f"{name} on {self.dtype}")
        dtype = BOOL if "cmp" in form else self.dtype
        return self._result(f"{form} {self}, {self.like(other).name}", dtype)

    __add__, __sub__, __mul__ = map(_operator, ("add", "subtract", "multiply"))
    __truediv__, __lt__, __gt__ = map(_operator, ("divide", "less", "greater"))
    __lshift__, __rshift__, __xor__ = map(_operator, ("left_shift", "right_shift", "bitwise_xor"))

    def call(self, intrinsic: str, *others: Any) -> "Vector":
        listed = ", ".join(str(self.like(x)) for x in (self, *others))
        return self._result(f"call {self.type} @llvm.{intrinsic}({listed})", self.dtype)

    def where(self, condition: "Vector", otherwise: Any) -> "Vector":
        return self._result(f"select {condition}, {self}, {self.like(otherwise)}", self.dtype)

    def cast(self, dtype: Dtype) -> "Vector":
        old, sign = self.dtype, "s" if self.dtype.kind == "i" else "u"
        if _type(dtype) == _type(old):
            return Vector(self.function, self.name, dtype, self.lanes)
        if dtype == BOOL:
            return self.apply("not_equal", 0)
        widens = old == BOOL or dtype.itemsize > old.itemsize
        if dtype.kind == "f":
            form = ("fpext" if widens else "fptrunc") if old.kind == "f" else f"{sign}itofp"
        elif old.kind == "f":
            form = "fptosi" if dtype.kind == "i" else "fptoui"
        else:
            form = ("sext" if sign == "s" else "zext") if widens else "trunc"
        return self._result(f"{form} {self} to <{self.lanes} x {_type(dtype)}>", dtype)

    def view(self, dtype: Dtype) -> "Vector":
        """The same bits."""
        return self._result(f"bitcast {self} to <{self.lanes} x {_type(dtype)}>", dtype)

    def take(self, lanes: Iterable[int], more: "Vector | None" = None) -> "Vector":
        """Those lanes. The lanes of `more` are numbered after its own."""
        order = self.function.constant(listed := list(lanes), np.dtype(np.int32), len(listed))
        name = self.function.let(f"shufflevector {self}, {more or self}, {order}")
        return Vector(self.function, name, self.dtype, order.lanes)

    def first(self) -> str:
        return self.function.let(f"extractelement {self}, i32 0")

    def _result(self, instruction: str, dtype: Dtype) -> "Vector":
        return Vector(self.function, self.function.let(instruction), dtype, self.lanes)


def cpu_has(feature: str) -> bool:
    return bool(llvm.get_host_cpu_features().get(feature))


def _type(dtype: Dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


@functools.cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(cpu, features, jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
