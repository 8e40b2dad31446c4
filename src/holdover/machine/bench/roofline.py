"""A step's measurements, the verdict that follows from them, and both in words."""

from dataclasses import asdict, dataclass
from typing import Any

from holdover.report.tables import table

_ADVICE = {
    "compute": "Arithmetic sets the limit: try a smaller model. On a device with bf16, time "
    "precision=bf16 too: it speeds up wide dense layers, but may slow convolutions on a CPU.",
    "memory": "Moving bytes sets the limit: try a larger batch_size.",
    "dispatch": "Starting kernels sets the limit: a larger batch_size or model costs little more.",
}
_EXPLAINED = 1 / 3  # a limit that accounts for less of the time is not the whole story


@dataclass(frozen=True, kw_only=True)
class Roofline:
    """In seconds, bytes and FLOPs. Times and counts are of one update on one device."""

    step_time: float  # the median round
    fastest_time: float
    slowest_time: float
    flops: float
    written_flops: float
    bytes: float
    kernels: float

    updates_per_call: int
    compile_time: float
    call_time: float
    transfer_time: float
    transfer_bytes: int
    memory_bytes: int
    working_bytes: int

    flops_per_second: float
    bytes_per_second: float
    main_bytes_per_second: float
    launch_time: float

    @property
    def floors(self) -> dict[str, float]:
        """The time that an update would take if nothing else held it up."""
        return {
            "compute": self.flops / self.flops_per_second,
            "memory": self.bytes / self.bytes_per_second,
            "dispatch": self.call_time / self.updates_per_call + self.kernels * self.launch_time,
        }

    @property
    def bound(self) -> str:
        return max(self.floors, key=self.floors.__getitem__)

    @property
    def intensity(self) -> float:
        return self.flops / self.bytes

    @property
    def share(self) -> float:
        """The fraction reached of the FLOP/s that the roofline allows (Williams et al. 2009)."""
        return max(self.floors["compute"], self.floors["memory"]) / self.step_time

    def to_json(self) -> dict[str, Any]:
        derived = ("intensity", "share", "floors", "bound")
        return asdict(self) | {name: getattr(self, name) for name in derived}


def describe(r: Roofline) -> str:
    spread = f"from {scaled(r.fastest_time, 's')} to {scaled(r.slowest_time, 's')}"
    calls = f"; {r.updates_per_call} updates a call" if r.updates_per_call > 1 else ""
    ridge = r.flops_per_second / r.bytes_per_second
    facts = [
        ("one update", scaled(r.step_time, "s"), spread + calls),
        ("arithmetic", scaled(r.flops, "FLOP"), f"as run; {_as_written(r)}"),
        ("memory traffic", scaled(r.bytes, "B"), f"within {scaled(r.working_bytes, 'B')}"),
        ("intensity", f"{r.intensity:.3g} FLOP/B", f"the roofline levels off at {ridge:.3g}"),
        ("share of roofline", f"{r.share:.0%}", f"at {scaled(r.flops / r.step_time, 'FLOP/s')}"),
        ("compile time", scaled(r.compile_time, "s"), "once a run"),
        ("host to device", scaled(r.transfer_time, "s"), f"for {scaled(r.transfer_bytes, 'B')}"),
        ("device memory", scaled(r.memory_bytes, "B"), "state and scratch"),
    ]
    measured = {
        "compute": scaled(r.flops_per_second, "FLOP/s"),
        "memory": f"{scaled(r.bytes_per_second, 'B/s')}; "
        f"main memory {scaled(r.main_bytes_per_second, 'B/s')}",
        "dispatch": f"{scaled(r.call_time, 's')} a call, "
        f"{scaled(r.launch_time, 's')} for each of {r.kernels:.0f} kernels",
    }
    floors = [
        (name, scaled(floor, "s"), f"{floor / r.step_time:.0%}", measured[name])
        for name, floor in r.floors.items()
    ]
    header = ("limit", "floor", "of the time", "measured on this device")
    return "\n\n".join([table(facts, "<><"), table([header, *floors], "<>><"), _verdict(r)])


def scaled(value: float, unit: str) -> str:
    """Three digits and an SI prefix: 0.0123 s is 12.3 ms."""
    value = float(f"{value:.3g}")
    for power, prefix in zip(range(12, -10, -3), [*"TGMk", "", *"mun"], strict=True):
        if value >= 10.0**power:
            return f"{value / 10.0**power:.3g} {prefix}{unit}"
    return f"0 {unit}"


def _as_written(r: Roofline) -> str:
    return f"the products as written are {scaled(r.written_flops, 'FLOP')}"


def _verdict(r: Roofline) -> str:
    lines = [f"{r.bound.capitalize()}-bound. {_ADVICE[r.bound]}"]
    if r.floors[r.bound] < _EXPLAINED * r.step_time:
        lines.append("The step is far from every limit; train with profile=true to see why.")
    if r.share > 1:
        lines.append("The step beat a limit, so a count is too high or the machine was busy.")
    return "\n".join(lines)
