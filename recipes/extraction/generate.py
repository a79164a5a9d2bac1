"""Writes the extraction recipe's notes beside this file. They are synthetic and not for clinical use.

The second hospital states the same facts in its own way: mostly in centimetres, and with abbreviations.
"""

import csv
import random
from pathlib import Path

SEED = 1
NOTICE = "Synthetic. Not for clinical use."
HISTOLOGIES = {"adenocarcinoma": "ADC", "squamous cell carcinoma": "SCC", "small cell carcinoma": "SCLC"}
OWN = (
    "Resection of the {side} {lobe} lobe: {histology}, {size} across. Margin {margin} mm.",
    "A {size} {histology} of the {side} {lobe} lobe, {margin} mm from the margin.",
    "Margin clear by {margin} mm. The {lobe} lobe of the {side} lung holds {histology} measuring {size}.",
)
OTHER = (
    "LUNG, {side}, {lobe} lobectomy. Dx: {histology}. Greatest dimension {size}. Closest margin {margin} mm.",
    "Specimen: {side} {lobe} lobe. Distance to margin {margin} mm. Tumor {size}, {histology}.",
)


def note(draw: random.Random, *, elsewhere: bool) -> dict[str, object]:
    side, histology = draw.choice(("left", "right")), draw.choice(list(HISTOLOGIES))
    size = draw.randint(11, 69)
    in_cm, abbreviated = (elsewhere and draw.random() < share for share in (0.7, 0.3))
    text = draw.choice(OTHER if elsewhere else OWN).format(
        side=side,
        lobe=draw.choice(("upper", "lower")),
        histology=HISTOLOGIES[histology] if abbreviated else histology,
        size=f"{size / 10} cm" if in_cm else f"{size} mm",
        margin=draw.randint(2, 30),
    )
    patient = {"sex": draw.choice(("female", "male")), "age": draw.choice(("under 70", "70 or over"))}
    return {"note": text, "side": side, "size_mm": size, "histology": histology, **patient, "notice": NOTICE}


def write_notes(folder: Path) -> None:
    draw = random.Random(SEED)
    for name, count, elsewhere in (("notes.csv", 200, False), ("other_hospital.csv", 40, True)):
        rows = [
            {"patient_id": f"{'X' if elsewhere else 'P'}{number + 1:04}"} | note(draw, elsewhere=elsewhere)
            for number in range(count)
        ]
        with (folder / name).open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    write_notes(Path(__file__).parent)
