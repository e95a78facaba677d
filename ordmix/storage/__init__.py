"""The file format of a saved fit."""
