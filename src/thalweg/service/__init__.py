"""The processes behind `thalweg serve` and `thalweg worker`."""
