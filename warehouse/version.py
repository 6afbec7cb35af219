"""The release, and the newest storage format that it reads and writes."""

VERSION = "0.2.0"
FORMAT = 3
