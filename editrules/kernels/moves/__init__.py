"""The MCMC moves on one record. Each leaves invariant the target pi that `kernels.target` defines.

Docstrings use that module's notation. Moves that sum over two mixture components leave invariant the extended target
of `component.update_component`, in which a state with component k has weight pi / q(k).
"""
