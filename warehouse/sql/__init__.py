"""DuckDB over those files: views, analyses and the catalog."""
