"""Measurements or a class as a structured report, after the template TID 1500."""

from collections.abc import Iterator
from typing import Any

from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from medquorum.scans.dicom.header import MAKER
from medquorum.scans.dicom.results.anatomy import anatomy, own_code
from medquorum.scans.dicom.results.answer import (
    RESEARCH,
    VERSION,
    Answer,
    Measures,
    coded,
    decimals,
    instance,
    instances,
    item,
    reference,
    short,
    uid_from,
)

_HAS, _CONTEXT, _MODIFIER = "CONTAINS", "HAS OBS CONTEXT", "HAS CONCEPT MOD"
_DCM, _SCT = codes.DCM, codes.SCT


def _unit(symbol: str, name: str) -> Code:
    return Code(symbol, "UCUM", name)


_HU, _PERCENT = _unit("[hnsf'U]", "Hounsfield unit"), _unit("%", "percent")
_MEASURES = {
    "volume_ml": (_SCT.Volume, _unit("ml", "milliliter")),
    "area_mm2": (_SCT.Area, _unit("mm2", "square millimeter")),
    "diameter_mm": (_SCT.LongAxis, _unit("mm", "millimeter")),
    "area_px": (_SCT.Area, _unit("{pixels}", "pixels")),
    "diameter_px": (_SCT.LongAxis, _unit("{pixels}", "pixels")),
    "lesions": (own_code("Separate regions"), _unit("1", "no units")),
    "mean_hu": (_DCM.MeanAttenuationCoefficient, _HU),
    "percent_below_950": (own_code("Share below -950 HU"), _PERCENT),
    "perc15_hu": (own_code("15th percentile of attenuation"), _HU),
    "slice_thickness_mm": (_DCM.SliceThickness, _unit("mm", "millimeter")),
}
_WORDS = {"kernel": own_code("Reconstruction kernel"), "contrast": own_code("Contrast agent")}


def report(answer: Answer, *, with_seg: bool) -> Dataset:
    origin = answer.origin
    evidence = [item(SeriesInstanceUID=origin.series, ReferencedSOPSequence=instances(origin))]
    if with_seg:
        series = answer.series_uid("seg")
        evidence.append(item(SeriesInstanceUID=series, ReferencedSOPSequence=[_seg(answer)]))
    groups = [_outlined(answer, *each, with_seg) for each in answer.measures.items()]
    algorithm = [
        _text(_DCM.AlgorithmName, MAKER, _MODIFIER),
        _text(_DCM.AlgorithmVersion, VERSION, _MODIFIER),
        *(
            _text(_DCM.AlgorithmParameters, f"Model {name} {model_id}", _MODIFIER)
            for name, model_id in answer.models
        ),
    ]
    remarks = [_text(_DCM.Comment, each) for each in (RESEARCH, answer.standing)]
    content = [
        _code(
            _DCM.LanguageOfContentItemAndDescendants, Code("en", "RFC5646", "English"), _MODIFIER
        ),
        _code(_DCM.ObserverType, _DCM.Device, _CONTEXT),
        _node(_CONTEXT, "UIDREF", _DCM.DeviceObserverUID, UID=uid_from(answer.models)),
        _text(_DCM.DeviceObserverName, MAKER, _CONTEXT),
        _code(_DCM.ProcedureReported, _SCT.ImagingProcedure, _MODIFIER),
        _container(_DCM.ImagingMeasurements, [*algorithm, *(groups or [_classified(answer)])]),
        _container(Code("C0034375", "UMLS", "Qualitative Evaluations"), remarks),
    ]
    return instance(
        answer,
        "sr",
        uid.EnhancedSRStorage,
        with_seg,
        Modality="SR",
        ReferencedPerformedProcedureStepSequence=[],
        PerformedProcedureCodeSequence=[],
        CompletionFlag="COMPLETE",
        VerificationFlag="UNVERIFIED",
        PreliminaryFlag="PRELIMINARY",
        CurrentRequestedProcedureEvidenceSequence=[
            item(
                StudyInstanceUID=origin.tags["StudyInstanceUID"], ReferencedSeriesSequence=evidence
            )
        ],
        ValueType="CONTAINER",
        ConceptNameCodeSequence=coded(_DCM.ImagingMeasurementReport),
        ContinuityOfContent="SEPARATE",
        ContentTemplateSequence=_template("1500"),
        ContentSequence=content,
    )


def _outlined(answer: Answer, label: str, measures: Measures, with_seg: bool) -> Dataset:
    content = []
    if own := label in answer.labels:
        what = anatomy(label, answer.origin)
        content.append(_code(_DCM.Finding, what.kind))
        if what.site:
            side = [_code(_SCT.Laterality, what.side, _MODIFIER)] if what.side else None
            content.append(_code(_SCT.FindingSite, what.site, _MODIFIER, ContentSequence=side))
    content += _measurements(measures)
    if not (own and with_seg):
        return _group(answer, label, "1501", [*content, *_picture(answer)])
    segment = _seg(answer, ReferencedSegmentNumber=answer.labels.index(label) + 1)
    drawn = [
        _node(_HAS, "IMAGE", _DCM.ReferencedSegment, ReferencedSOPSequence=[segment]),
        _node(_HAS, "UIDREF", _DCM.SourceSeriesForSegmentation, UID=answer.origin.series),
    ]
    return _group(answer, label, "1411", [*content, *drawn])


def _classified(answer: Answer) -> Dataset:
    shares = (
        _number(own_code(f"Probability of {label}"), 100 * share, _PERCENT)
        for label, share in answer.probabilities.items()
    )
    finding = _code(_DCM.Finding, own_code(answer.label or "no class"))
    return _group(answer, "class", "1501", [finding, *shares, *_picture(answer)])


def _measurements(measures: Measures) -> Iterator[Dataset]:
    for name, value in measures.items():
        if isinstance(value, str):
            yield _text(_WORDS[name], value)
        elif value is not None and not (name.endswith("_px") and measures["area_mm2"] is not None):
            yield _number(_MEASURES[name][0], value, _MEASURES[name][1])


def _picture(answer: Answer) -> Iterator[Dataset]:
    if not answer.scan.is_volume:
        source = [reference(answer.origin.planes[0])]
        yield _node(_HAS, "IMAGE", _DCM.SourceOfMeasurement, ReferencedSOPSequence=source)


def _seg(answer: Answer, **more: Any) -> Dataset:
    return item(
        ReferencedSOPClassUID=uid.SegmentationStorage,
        ReferencedSOPInstanceUID=answer.uid("seg", 0),
        **more,
    )


def _group(answer: Answer, label: str, template: str, content: list[Dataset]) -> Dataset:
    tracking = [
        _text(_DCM.TrackingIdentifier, short(label), _CONTEXT),
        _node(_CONTEXT, "UIDREF", _DCM.TrackingUniqueIdentifier, UID=answer.uid("finding", label)),
    ]
    return _container(
        _DCM.MeasurementGroup, [*tracking, *content], ContentTemplateSequence=_template(template)
    )


def _template(number: str) -> list[Dataset]:
    return [item(MappingResource="DCMR", TemplateIdentifier=number)]


def _node(relation: str, kind: str, name: Code, **value: Any) -> Dataset:
    return item(
        RelationshipType=relation, ValueType=kind, ConceptNameCodeSequence=coded(name), **value
    )


def _container(name: Code, content: list[Dataset], **more: Any) -> Dataset:
    return _node(
        _HAS, "CONTAINER", name, ContinuityOfContent="SEPARATE", ContentSequence=content, **more
    )


def _text(name: Code, text: str, relation: str = _HAS) -> Dataset:
    return _node(relation, "TEXT", name, TextValue=text)


def _code(name: Code, value: Code, relation: str = _HAS, **more: Any) -> Dataset:
    return _node(relation, "CODE", name, ConceptCodeSequence=coded(value), **more)


def _number(name: Code, value: float, unit: Code) -> Dataset:
    measured = item(NumericValue=decimals([value])[0], MeasurementUnitsCodeSequence=coded(unit))
    return _node(_HAS, "NUM", name, MeasuredValueSequence=[measured])
