"""The arrays and structs that kernels read and write."""
