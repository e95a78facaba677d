"""The entry points: fitting, run control, cross-validation, scoring and comparison."""
