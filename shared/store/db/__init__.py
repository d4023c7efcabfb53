"""The database: its schema, and the queries for each kind of row."""
