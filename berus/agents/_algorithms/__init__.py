"""The built-in agents, one to a module. Each holds only what is particular to it."""
