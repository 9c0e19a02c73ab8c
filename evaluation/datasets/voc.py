"""Pascal VOC XML labels: named classes, and corners in pixels."""

from codecs import BOM_UTF8
from pathlib import Path
from xml.etree import ElementTree

from edge.errors import UserError
from edge.images import read_image
from evaluation.datasets.samples import DIFFICULT, ORDINARY, Findings, Label, Sample, make_sample


def read_sample(image: Path, label_file: Path, class_ids: dict[str, int], findings: Findings) -> Sample:
    """Names that `class_ids` lacks are added to it."""
    try:
        # XML allows no blank line before its declaration.
        root = ElementTree.fromstring(label_file.read_bytes().removeprefix(BOM_UTF8).lstrip())
        if root.tag != "annotation":
            raise ValueError(f"expected Pascal VOC's <annotation>, but found <{root.tag}>")
        width, height = (float(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
        if width <= 0 or height <= 0:  # labelImg writes zeros for some pictures
            height, width = read_image(image).shape[:2]
    except (ElementTree.ParseError, LookupError, ValueError, UserError) as error:
        findings.problems.append(f"{label_file}: {error}")
        return make_sample(image, [])
    labels = []
    for number, element in enumerate(root.iterfind("object"), start=1):
        where = f"{label_file}: object {number}"
        name = element.findtext("name", "").strip()
        try:
            left, top, right, bottom = (
                float(element.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")
            )
        except ValueError:
            findings.problems.append(f"{where}: <bndbox> needs the numbers xmin, ymin, xmax and ymax")
            continue
        if not name:
            findings.problems.append(f"{where}: it has no <name>")
            continue
        if max(right, bottom) <= 1 and right % 1 + bottom % 1 > 0:
            findings.problems.append(f"{where}: the corners look like fractions, but VOC counts pixels")
            continue
        difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
        label = Label(
            (left / width, top / height, right / width, bottom / height),
            class_ids.setdefault(name, len(class_ids)),
            DIFFICULT if difficult else ORDINARY,
        )
        labels.append(findings.mend(label, where, f"is its size really {width:g}x{height:g}?"))
    return make_sample(image, labels, (width, height))
