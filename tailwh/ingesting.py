"""An ingest within a warehouse: the job, then the catalog and the upkeep."""

from typing import TYPE_CHECKING

from tailwh import upkeep
from tailwh.ingest.corpus.sources import open_corpus
from tailwh.ingest.model.files import find_model
from tailwh.ingest.request import Request
from tailwh.ingest.stages import Observer
from tailwh.service import Service
from tailwh.warehouse.storage.outputs import Inventory

if TYPE_CHECKING:
    from tailwh.ingest.job import Outcome


def ingest(service: Service, request: Request, observer: Observer) -> "Outcome":
    Inventory(service.store)  # refuses a newer format before any work
    observer.stage("Reading the corpus")
    corpus = open_corpus(request.corpus, request, observer.notice)
    for model in (*request.models, request.oracle):
        if isinstance(model, str):  # a typo should not wait for torch
            find_model(model)
    observer.stage("Starting")
    from tailwh.ingest.job import Job

    try:
        outcome = Job(service.store, request, corpus, observer).run()
    finally:
        current = service.refresh_catalog()
    upkeep.tidy(service, outcome.outputs, upkeep.SMALL_PARTS_TO_COMPACT, current=current)
    outcome.outputs = [output.reloaded() for output in outcome.outputs]
    return outcome
