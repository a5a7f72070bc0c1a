"""What `optimize` returns."""

import os
from collections.abc import Mapping
from dataclasses import astuple, replace
from functools import cached_property
from pathlib import Path

import onnx

from layoutopt import files, pipeline
from layoutopt.algebra import orders
from layoutopt.algebra.orders import PermuteVector
from layoutopt.algebra.sizes import fixed, sample
from layoutopt.files import Draft, Source
from layoutopt.graph.model import Value
from layoutopt.graph.writing import write
from layoutopt.interface.fixing import flags_to_fix
from layoutopt.pipeline import Options, Outcome
from layoutopt.report.growth import growth_notes
from layoutopt.report.quantisation import Quantisation
from layoutopt.report.report import Applied, FileBytes, Report
from layoutopt.report.wording import some_of
from layoutopt.targets.forms import FORMS

PathLike = str | os.PathLike[str]
_AS_IT_WAS = "the model's layouts are left as they were"


def draft_of(source: Source, options: Options, outcome: Outcome) -> Draft:
    """If nothing is to change, that is the model as it came, down to the order of its nodes."""
    target, interface = options.target, options.interface
    is_inlined = target.inline and len(source.proto.functions) > 0
    if target.optimise or is_inlined or interface.changes_layouts or interface.fix_shapes:
        return replace(write(outcome.graph), source=source)
    return Draft.of(source)


class Result:
    """An optimised model. Its weights stay where they were until it is saved or `model` is read."""

    def __init__(self, source: Source, options: Options, outcome: Outcome, draft: Draft | None = None) -> None:
        self._options, self._outcome, self._graph = options, outcome, outcome.graph
        self._draft = draft or draft_of(source, options, outcome)
        self.report = _report_on(outcome, options, self._draft)
        self.target = options.target
        """Gives this model again, also where it was found by measuring."""

    @cached_property
    def model(self) -> onnx.ModelProto:
        """A model of your own, with all weights in memory. Changing it does not change what `save` writes."""
        return self._draft.to_model()

    def save(
        self,
        path: PathLike,
        *,
        external_data: bool = False,
        force: bool = False,
        report: PathLike | None = None,
        profile: PathLike | None = None,
    ) -> None:
        """Write the model, and with it the `report` as a page and the target as a `profile`: all of them or none.

        Weights go to `<path>.data` with `external_data`, if the input had external data, or above 2 GB. Writing over
        a file that the run has read takes `force`.
        """
        wanted = [(report, self._page), (profile, self.target.to_profile)]
        companions = [(Path(name), make().encode()) for name, make in wanted if name is not None]
        size = self._draft.save(path, external_data=external_data, force=force, companions=companions)
        self.report = replace(self.report, file_bytes=replace(self.report.file_bytes, after=size))

    def save_report(self, path: PathLike) -> None:
        """Write the report as one HTML page that needs nothing else."""
        self._save_text(Path(path), self._page())

    def save_profile(self, path: PathLike, *, force: bool = False) -> None:
        """Write `target` as a profile. Writing over the profile that the run has read takes `force`."""
        self._save_text(Path(path), self.target.to_profile(), force)

    def _quantise(self, draft: Draft, quantisation: Quantisation, bits: dict[str, int]) -> None:
        """The figures and the drawing stay those of the float graph, whose growth no longer matters."""
        growth = set(growth_notes(self._draft, *astuple(self.report.file_bytes)))
        notes = tuple(note for note in self.report.notes if note not in growth)
        file_bytes = replace(self.report.file_bytes, after=draft.estimated_bytes())
        self._draft, self.target = draft, replace(self.target, bits=bits)
        self.report = replace(self.report, notes=notes, file_bytes=file_bytes, quantisation=quantisation)

    def _save_text(self, path: Path, text: str, force: bool = False) -> None:
        files.check_companions([path], self._draft.source, force=force)
        files.write_atomically(path, text.encode())

    def _page(self) -> str:
        from layoutopt.report.page import render_page  # few runs need it

        source = self._draft.source
        title = source.path.name if source.path else source.proto.graph.name
        return render_page(title, pipeline.read_graph(source, self._options), self._graph, self.report)


def _report_on(outcome: Outcome, options: Options, draft: Draft) -> Report:
    """Without hints, verification, measurement and time."""
    main, target, interface = outcome.graph.main, options.target, options.interface
    inputs = [value for value, _ in main.inputs if not value.weight]
    old_size, new_size = draft.source.file_bytes or Draft.of(draft.source).estimated_bytes(), draft.estimated_bytes()
    implied, implied_bytes = outcome.implied
    needs_fixing = target.fixed_sizes and not interface.fix_shapes
    return Report(
        target=target.name,
        runtime=target.runtime,
        strategy=options.strategy,
        optimal=outcome.optimal,
        verified=False,
        before=replace(outcome.before, implied_transposes=implied, implied_bytes=implied_bytes),
        after=outcome.after,
        inputs=_vectors(inputs, interface.input_vectors),
        outputs=_vectors([value for value, _ in main.outputs], interface.output_vectors),
        sample_shapes={v.name: tuple(map(sample, v.shape)) for v in inputs if v.shape and not fixed(v.shape)},
        remaining=tuple(entry if target.optimise else replace(entry, reason=_AS_IT_WAS) for entry in outcome.remaining),
        hints=(),
        notes=(*outcome.notes, *growth_notes(draft, old_size, new_size)),
        verification=None,
        seconds=0,
        file_bytes=FileBytes(old_size, new_size),
        forms=tuple(Applied(name, count, _described(name, outcome)) for name, count in outcome.forms.most_common()),
        refused=tuple(outcome.refused),
        flags_to_fix=flags_to_fix(draft.source.proto, interface.sample_shapes) if needs_fixing else None,
        check_with=target.check_with or None,
    )


def _described(name: str, outcome: Outcome) -> str:
    """A lowering's own words do not say what it replaces."""
    form, sites = FORMS[name], (site for site in outcome.sites.values() if site.form == name and site.origins)
    operators = list(dict.fromkeys(site.origins[0].op_type for site in sites)) if form.is_required else []
    return f"for {some_of(operators)}, {form.description}" if operators else form.description


def _vectors(values: list[Value], changed: Mapping[str, PermuteVector]) -> dict[str, PermuteVector | None]:
    return {v.name: changed.get(v.name, None if v.shape is None else orders.identity(len(v.shape))) for v in values}
