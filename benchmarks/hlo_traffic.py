"""Counts the kernels that a compiled GPU program launches, and the bytes that they read and write."""

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = re.compile(r"(?P<entry>ENTRY )?%(?P<name>\S+) \(.*\{")
_INSTRUCTION = re.compile(
    r"\s+(?:ROOT )?%(?P<name>\S+) = (?P<shape>.*?) (?P<opcode>[a-z-]+)\((?P<operands>.*?)\)(?P<rest>,.*)?"
)
_NAME = re.compile(r"%([\w.-]+)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(?P<bits>\d+)\w*)\[(?P<sides>[\d,]*)\]")
_KERNELS = ("fusion", "custom-call", "copy")
_LIBRARY_CALLS = ("custom-call", "convolution")


class Kernel(NamedTuple):
    """`launches` can be a fraction, since each side of a branch is assumed to be taken equally often."""

    name: str
    shape: str
    origin: str  # The JAX operation that it came from.
    launches: float
    num_bytes: int  # In one launch.
    is_matmul: bool  # Or a convolution, or fused attention.


@dataclasses.dataclass(frozen=True)
class _Instruction:
    name: str
    shape: str
    opcode: str
    operands: list[str]
    attributes: str

    @property
    def num_bytes(self) -> int:
        bits = 0
        for array in _ARRAY.finditer(self.shape):
            num_values = math.prod(int(side) for side in array["sides"].split(",") if side)
            bits += num_values * int(array["bits"] or 8)
        return bits // 8

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""


class Program:
    """XLA's text of an optimised program."""

    def __init__(self, text: str):
        self._computations: dict[str, dict[str, _Instruction]] = {}
        instructions: dict[str, _Instruction] = {}
        for line in text.splitlines():
            if header := _HEADER.fullmatch(line):
                instructions = self._computations["ENTRY" if header["entry"] else header["name"]] = {}
            elif found := _INSTRUCTION.fullmatch(line):
                operands = _NAME.findall(found["operands"])
                instructions[found["name"]] = _Instruction(
                    found["name"], found["shape"], found["opcode"], operands, found["rest"] or ""
                )

    def num_branches(self) -> float:
        """Each one makes the GPU wait for its host."""
        return sum(count for instruction, _, count in self._executed() if instruction.opcode == "conditional")

    def kernels(self) -> Iterator[Kernel]:
        for instruction, neighbours, count in self._executed():
            if instruction.opcode not in _KERNELS:
                continue
            operand_bytes = sum(neighbours[name].num_bytes for name in instruction.operands)
            num_bytes = instruction.num_bytes + operand_bytes
            if instruction.opcode == "fusion":
                num_bytes -= self._bytes_outside_slices(instruction.attribute(r"calls=%([\w.-]+)"))
            yield Kernel(
                instruction.name,
                re.sub(r"\{.*?\}", "", instruction.shape),
                instruction.attribute(r'op_name="(.*?)"'),
                count,
                num_bytes,
                is_matmul=self._is_matmul(instruction),
            )

    def _is_matmul(self, kernel: _Instruction) -> bool:
        """A 16-bit convolution comes wrapped in a fusion, as does a library call that reads a slice."""
        fused = self._computations.get(kernel.attribute(r"calls=%([\w.-]+)"), {})
        calls_library = any(each.opcode in _LIBRARY_CALLS for each in (kernel, *fused.values()))
        return calls_library or "gemm" in kernel.name

    def _executed(
        self, computation: str = "ENTRY", count: float = 1
    ) -> Iterator[tuple[_Instruction, dict[str, _Instruction], float]]:
        """Each instruction, with those of its computation, and how often it runs."""
        instructions = self._computations[computation]
        for instruction in instructions.values():
            yield instruction, instructions, count
            if instruction.opcode == "while":
                trips = int(instruction.attribute(r'known_trip_count":\{"n":"(\d+)') or 1)
                yield from self._executed(instruction.attribute(r"body=%([\w.-]+)"), count * trips)
            elif instruction.opcode == "conditional":
                sides = _NAME.findall(instruction.attributes.partition("metadata=")[0])
                for side in sides:
                    yield from self._executed(side, count / len(sides))

    def _bytes_outside_slices(self, fusion: str) -> int:
        """A fusion that only reads a slice of an operand, or updates one in place, leaves the rest alone."""
        instructions = self._computations[fusion]

        def source(name: str) -> _Instruction:
            instruction = instructions[name]
            return source(instruction.operands[0]) if instruction.opcode == "bitcast" else instruction

        touched: dict[str, int] = defaultdict(int)
        for user in instructions.values():
            if user.opcode == "bitcast":
                continue
            for position, operand in enumerate(map(source, user.operands)):
                if position == 0 and user.opcode in ("slice", "dynamic-slice"):
                    touched[operand.name] += user.num_bytes
                elif position == 0 and user.opcode == "dynamic-update-slice":
                    # The result is the same buffer, and was counted whole too.
                    touched[operand.name] += source(user.operands[1]).num_bytes - user.num_bytes
                else:
                    touched[operand.name] += operand.num_bytes
        parameters = [each for each in instructions.values() if each.opcode == "parameter"]
        return sum(max(0, parameter.num_bytes - touched[parameter.name]) for parameter in parameters)
