"""A private DuckDB, on which the DuckDB engine and every store's writer stand."""
