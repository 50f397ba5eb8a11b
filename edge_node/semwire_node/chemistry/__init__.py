"""Minerals, and the X-ray spectra and grey levels that follow from their formulas."""
