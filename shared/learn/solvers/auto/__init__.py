"""The default optimizer of linear models. Start reading at solver.py."""
