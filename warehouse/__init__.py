"""Parquet parts, run manifests and the DuckDB catalog. Internal."""
