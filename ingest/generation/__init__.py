"""The job of `tailwh generate`, which joins the stages as job.py does for an ingest."""
