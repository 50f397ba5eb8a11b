"""How far a strip's input is settled: come, or given up on. It depends on line numbers alone, never on a clock."""

from dataclasses import dataclass


@dataclass
class Frontier:
    camera: int
    """One past the highest line that has come."""
    laser: int
    """The same for profiles, in the camera's line numbers."""
    gaps: tuple[tuple[int, int], ...] = ()
    """Spans of lines before `camera` that are still awaited."""

    def add_lines(self, start: int, stop: int, patience: int) -> None:
        gaps = [*self.gaps, (self.camera, start)]
        self.camera = max(self.camera, stop)
        parts = (part for low, high in gaps for part in ((low, min(high, start)), (max(low, stop), high)))
        awaited = ((max(low, self.camera - patience), high) for low, high in parts)
        self.gaps = tuple((low, high) for low, high in awaited if low < high)

    def add_profiles(self, stop: int) -> None:
        self.laser = max(self.laser, stop)

    def settled(self, laser_patience: int | None) -> int:
        """Nothing before this line is awaited. With None, no profile is."""
        lines = self.gaps[0][0] if self.gaps else self.camera
        return lines if laser_patience is None else min(lines, max(self.laser, self.camera - laser_patience))
