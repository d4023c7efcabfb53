"""Models and tables in the forms that other programs read and write."""
