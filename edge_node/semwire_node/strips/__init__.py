"""The arithmetic of an endless strip: which rows are ready, a window of them, and defects across windows."""
