"""Reading back what a generation stored."""


def rows(warehouse, view, run):
    table = warehouse.sql(f"FROM {view} WHERE run = '{run}' ORDER BY ALL")
    return table.drop("run", "model", "corpus", strict=False)


def sequences(warehouse, run):
    """Each sample's prompt, start token included, and its own ids."""
    stored = warehouse.sql(
        f"SELECT ids, intervals FROM _documents WHERE run = '{run}' ORDER BY doc"
    )
    return [
        (ids[: (at or [len(ids)])[0]], ids[(at or [len(ids)])[0] :]) for ids, at in stored.rows()
    ]
