"""Stubs generated from proto/splitveil/v1 by `make stubs`."""
