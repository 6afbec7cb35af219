"""The method that generates text."""

from tailwh.api.writing import takes
from tailwh.ingest.generation.request import GenerationRequest
from tailwh.service import Service


class Generating:
    _service: Service

    @takes(GenerationRequest)
    def generate(self, request: GenerationRequest) -> list[str]:
        """Continue prompts, or resume doing so, and return the name of each sampler's run.

        `model` is a name, a folder or a transformers model (with `tokenizer`). `prompts` is any
        corpus that `ingest` takes. `sampler` is text such as "temperature=0.7,top_p=0.9", a
        transformers `LogitsProcessor` or `LogitsProcessorList`, or a list of these for several
        runs. The other arguments are the options of `tailwh generate`.
        """
        from tailwh import generating
        from tailwh.output.progress import ProgressBar

        with ProgressBar(visible=request.progress) as bar:
            return generating.generate(self._service, request, bar).runs
