"""Holds a synthetic case to its cell of cases.yaml.

It reads words, and no medicine: it refuses some sound cases that are worded unusually, and passes a wrong
treatment. A refused cell is asked for again, so the patterns are strict.
"""

import re
from collections.abc import Iterator, Mapping

_TUMOUR = r"(cancer|\w*carcinoma)"


def _of(adjective: str, organ: str) -> str:
    """As in "gastric signet-ring carcinoma" and "carcinoma of the distal stomach"."""
    return rf"({adjective}|{organ}) ([\w-]+ ){{0,3}}{_TUMOUR}|{_TUMOUR} of the ([\w-]+ ){{0,3}}{organ}"


CANCERS = {
    "breast cancer": _of("mammary", "breast"),
    "non-small cell lung cancer": r"non.small.cell (lung|carcinoma of the lung)|NSCLC|lung adenocarcinoma",
    "small cell lung cancer": r"(?<!non.)small.cell (lung|carcinoma of the lung)|SCLC",
    "oropharyngeal cancer": _of("oropharyngeal", "(oropharynx|tonsil)"),
    "papillary thyroid cancer": rf"papillary thyroid {_TUMOUR}|papillary {_TUMOUR} of the thyroid",
    "oesophageal cancer": _of("o?esophageal", "o?esophagus"),
    "gastric cancer": _of("gastric", "stomach"),
    "colon cancer": _of("colonic", "colon"),
    "rectal cancer": _of("rectal", "rectum"),
    "pancreatic cancer": _of("pancreatic", "pancreas"),
    "hepatocellular carcinoma": r"hepatocellular carcinoma|HCC",
    "renal cell carcinoma": r"renal.cell carcinoma|RCC",
    "bladder cancer": _of("vesical", "bladder"),
    "prostate cancer": _of("prostatic", "prostate"),
    "testicular cancer": r"testicular ([\w-]+ ){0,3}(cancer|tumou?r)|(non.?)?seminoma\w*",
    "ovarian cancer": _of("ovarian", "ovary"),
    "endometrial cancer": _of("endometrial", "endometrium"),
    # "Cervical" is also the neck.
    "cervical cancer": rf"cervical (squamous.cell )?{_TUMOUR}|{_TUMOUR} of the (uterine )?cervix",
    "melanoma": r"melanoma",
    "soft-tissue sarcoma": r"(soft.tissue |pleomorphic |synovial |lipo|leiomyo|\w*fibro|angio)sarcoma",
    "glioblastoma": r"glioblastoma",
    "Hodgkin lymphoma": r"(?<!non.)Hodgkin('s)? lymphoma",
    "diffuse large B-cell lymphoma": r"diffuse large B.cell lymphoma|DLBCL",
    "multiple myeloma": r"myeloma",
    "acute myeloid leukaemia": r"acute myeloid leuka?emia|AML",
}
SETTINGS = {
    # Stage II is early in the colon, and advanced in the cervix or a young patient's thyroid.
    "early": r"early|stage I[A-C]?\d?",
    "advanced": r"advanced|metastatic|extensive.stage|stage (III|IV)[A-C]?\d?",
    "recurrent": r"recurren(t|ce)|relapsed?",
}
PRESENTATIONS = {
    "a palpable lump": r"lump|palpable",
    "weight loss": r"weight loss|loss of weight|lost (\w+ ){1,2}(kg|kilograms|pounds)",
    "an emergency": r"emergency",
    "a test while asymptomatic": r"asymptomatic",
}
COMORBIDITIES = {
    "type 2 diabetes": r"type (2|II) diabetes",
    "heart failure": r"heart failure|HF[rp]EF",
    "severe chronic kidney disease": r"chronic kidney disease|CKD",
    "COPD": r"COPD|chronic obstructive pulmonary disease",
    "cirrhosis": r"cirrhosis",
    "HIV": r"HIV",
    "rheumatoid arthritis": r"rheumatoid arthritis",
}
IMAGING = {
    "contrast CT": r"(?<!PET.)(?<!non.contrast )(?<!unenhanced )(CT|computed tomography)",
    "MRI": r"(mp)?MRI|magnetic resonance",
    "PET-CT": r"PET|positron emission",
    "ultrasound": r"ultraso\w+|sonogra\w+",
}
OF_THE_OTHER_SEX = {
    "female": r"he|his|prostat\w+|PSA|testis|testes|testic\w+|scrot\w+",
    "male": r"she|her|ovar\w+|uter\w+|endometri\w+|cervix|vagin\w+|\w*menopaus\w+|pregnan\w+",
}

_OPENING = re.compile(r"An? (\d+).year.old (?:[\w-]+ ){0,2}?(woman|female|man|male)\b")
_RELATIVE = r"family|mother|father|sister|brother|daughter|son|aunt|uncle|grand(mo|fa)ther|wife|husband"
_DENIED_BEFORE = r"no|not|never|without|denie[sd]|negative for|rather than|non(?=-$)"
_DENIED_AFTER = r"negative|non.?reactive|ruled out|excluded|unlikely|absent|not (done|performed|present)"


def fits_its_cell(row: Mapping[str, str], variables: Mapping[str, str]) -> str | None:
    return next(_faults(row["history"].strip(), row["reasoning"], row["conclusion"].strip(), variables), None)


def _faults(history: str, reasoning: str, conclusion: str, cell: Mapping[str, str]) -> Iterator[str]:
    if min(len(history.split()), len(reasoning.split())) < 60 or len(_sentences(conclusion)) < 2:
        yield "a part is too short"
    if not (opening := _OPENING.match(history)):
        yield "no age and sex at the start"
        return
    if not history.replace("\u2019", "'").endswith(cell["question"]):
        yield "another question"

    youngest, oldest = map(int, cell["age"].split(" to "))
    if not youngest <= int(opening[1]) <= oldest:
        yield "another age"
    own = _about_the_patient(history)
    sex = "female" if opening[2] in ("woman", "female") else "male"
    if sex != cell["sex"] or _has(OF_THE_OTHER_SEX[sex], own):
        yield "another sex"

    diagnosis = _sentences(conclusion)[0]
    if _stated(CANCERS, diagnosis) != {cell["cancer"]}:
        yield "another cancer"
    # A recurrence has a stage as well.
    settings = _stated(SETTINGS, diagnosis)
    if ({"recurrent"} & settings or settings) != {cell["setting"]}:
        yield "another setting"

    # Local symptoms differ with each cancer, so only their opposite can be told.
    presentations = _stated(PRESENTATIONS, own)
    if cell["presentation"] not in presentations | {"local symptoms"} or (
        cell["presentation"] == "local symptoms" and "a test while asymptomatic" in presentations
    ):
        yield "another presentation"
    if (_stated(COMORBIDITIES, own) or {"none"}) != {cell["comorbidity"]}:
        yield "another comorbidity"
    if cell["imaging"] not in _stated(IMAGING, own):
        yield "other imaging"


def _about_the_patient(history: str) -> str:
    """Each sentence up to where it turns to a relative, whose sex and illnesses are not the patient's."""
    return ". ".join(re.split(rf"(?i)\b({_RELATIVE})\b", sentence)[0] for sentence in _sentences(history))


def _stated(patterns: Mapping[str, str], text: str) -> set[str]:
    """The values that the text names, and does not deny in the same clause."""
    return {
        value
        for clause in re.split(r"[.;] |\bbut\b", text)
        for value, pattern in patterns.items()
        for found in re.finditer(rf"(?i)\b({pattern})\b", clause)
        if not _has(_DENIED_BEFORE, clause[: found.start()])
        and not re.match(rf"(?i)[ -](\w+ ){{0,2}}({_DENIED_AFTER})\b", clause[found.end() :])
    }


def _has(pattern: str, text: str) -> bool:
    return re.search(rf"(?i)\b({pattern})\b", text) is not None


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=[.?!])\s+", text)
