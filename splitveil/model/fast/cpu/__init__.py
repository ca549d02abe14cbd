"""The kernels of the batched path for float32 on a CPU, compiled by Numba for the machine that runs them.

Every sum is taken in one fixed order, so a row's result does not depend on the other rows of its batch.
"""
