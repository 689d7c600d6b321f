"""The embedded back end in a process of its own, which others reach by remote calls."""
