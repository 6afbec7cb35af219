"""Makes the pictures, the report and the token viewer."""
