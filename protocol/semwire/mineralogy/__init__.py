"""The mineralogist's tables from a run's maps. They need only numpy, so any client can make them."""

from semwire.mineralogy.tables import Table, Tables

__all__ = ["Table", "Tables"]
