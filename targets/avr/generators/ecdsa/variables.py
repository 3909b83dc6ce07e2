"""Global variables in SRAM, which let the generated code call each number by its name."""

from montleak.targets.avr.asm import Asm

_BYTES_A_LINE = 12


def point_to(asm: Asm, register: int, variable: str) -> None:
    asm(f"ldi r{register}, lo8({variable})")
    asm(f"ldi r{register + 1}, hi8({variable})")


class Variables:
    """The firmware's global variables. Generators declare each where they first need it."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._values: dict[str, tuple[int, str]] = {}

    @property
    def total_bytes(self) -> int:
        return sum(self._sizes.values())

    def declare(self, size: int, *names: str) -> None:
        for name in names:
            self._sizes[name] = max(size, self._sizes.get(name, 0))

    def constant(self, size: int, name: str, value: int, about: str) -> None:
        self.declare(size, name)
        self._values[name] = value, about

    def source(self) -> str:
        asm = Asm("The constants and the variables. A number starts with its lowest byte.")
        asm(".global __do_copy_data", "the start-up code copies the constants into SRAM")
        asm(".data")
        for name, size in self._sizes.items():
            if name in self._values:
                value, about = self._values[name]
                asm.comment(about)
                asm(f".global {name}")
                asm(f".size {name}, {size}")
                asm.label(name)
                for at in range(0, size, _BYTES_A_LINE):
                    line = value.to_bytes(size, "little")[at : at + _BYTES_A_LINE]
                    asm(".byte " + ", ".join(f"{byte:#04x}" for byte in line))
        asm.comment("These start with any value.")
        for name, size in self._sizes.items():
            if name not in self._values:
                asm(f".comm {name}, {size}")
        return asm.text()
