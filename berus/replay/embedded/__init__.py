"""The embedded back end: tables in this process's memory, on NumPy."""
