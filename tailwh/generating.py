"""A generation within a warehouse: the job, then the catalog and the upkeep."""

from typing import TYPE_CHECKING

from tailwh.ingest.corpus.sources import open_corpus
from tailwh.ingest.generation.request import GenerationRequest
from tailwh.ingest.model.files import find_model
from tailwh.ingest.stages import Observer
from tailwh.service import Service
from tailwh.upkeep import tidy
from tailwh.warehouse.storage.outputs import Inventory

if TYPE_CHECKING:
    from tailwh.ingest.generation.job import Outcome

_SMALL_PARTS_TO_COMPACT = 16


def generate(service: Service, request: GenerationRequest, observer: Observer) -> "Outcome":
    Inventory(service.store)  # refuses a newer format before any work
    observer.stage("Reading the prompts")
    corpus = open_corpus(request.prompts, request, observer.notice)
    for model in (request.model, request.oracle, *request.judges):
        if isinstance(model, str):  # a typo should not wait for torch
            find_model(model)
    observer.stage("Starting")
    from tailwh.ingest.generation.job import Generation

    try:
        outcome = Generation(service.store, request, corpus, observer).run()
    finally:
        current = service.refresh_catalog()
    tidy(service, outcome.outputs, _SMALL_PARTS_TO_COMPACT, current=current)
    outcome.outputs = [output.reloaded() for output in outcome.outputs]
    return outcome
