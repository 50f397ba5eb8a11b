"""The node's X-ray table: tabulated data, corrected by measured standards."""
