"""What the JUnit XML of both commands shares."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from app.cli.report.baseline import notices_text
from schemas.baseline import BaselineReport


def document(root: Element, baseline: BaselineReport | None) -> bytes:
    """What there is to say of the baseline is the output of the last suite."""
    if said := notices_text(baseline):
        SubElement(root[-1], "system-out").text = said
    indent(root)
    xml: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return xml + b"\n"
