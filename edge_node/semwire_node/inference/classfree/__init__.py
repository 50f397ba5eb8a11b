"""The class-free model: pixels inherit discovered phases from their nearest points, and never see class ids."""
