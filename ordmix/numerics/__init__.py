"""Compilation, devices and array functions that are independent of the models."""
