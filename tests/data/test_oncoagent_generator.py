"""The oncoagent recipe's synthetic cases: the switch, the matrix and the check. No server is asked."""

import runpy

import numpy as np
import pytest

from support.project import CHECKOUT
from tiertune.config import load_config
from tiertune.config.generation import Generation
from tiertune.config.yaml_files import read_yaml
from tiertune.errors import UserError
from tiertune.workflow.scaffold import write_project

CASES = Generation.model_validate(read_yaml(CHECKOUT / "recipes/oncoagent/cases.yaml"))
CHECKS = runpy.run_path(str(CHECKOUT / "recipes/oncoagent/checks.py"))
fits_its_cell = CHECKS["fits_its_cell"]


@pytest.fixture
def switched_on(tmp_path, monkeypatch):
    write_project(tmp_path, "oncoagent")
    monkeypatch.chdir(tmp_path)
    config = tmp_path / "config.yaml"
    assert not any(source.generate for source in load_config(config).data.sources.values())
    config.write_text(config.read_text().replace("# synthetic_cases:", "synthetic_cases:"))
    return config


def test_one_line_switches_the_generator_on_in_a_new_project(switched_on):
    generate = load_config(switched_on).data.sources["synthetic_cases"].generate
    assert generate == CASES
    assert generate.rows >= 96_941
    path, function = generate.check_function
    assert callable(runpy.run_path(str(path))[function])


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (None, "there is no file 'recipes/oncoagent/cases.yaml'"),
        ("rows: 1\nrows: 2", "cases.yaml, line 2: 'rows' is set twice"),
        ("teachr: {model: m}", "Did you mean 'teacher'"),
        ("", "give one location"),
    ],
)
def test_a_fault_in_the_generators_file_is_named(switched_on, text, named):
    file = switched_on.parent / "recipes/oncoagent/cases.yaml"
    file.unlink() if text is None else file.write_text(text)
    with pytest.raises(UserError, match=named):
        load_config(switched_on)


def cells(**chosen):
    """An index into the matrix, with an axis for each variable."""
    return np.ix_(
        *(
            [values.index(value) for value in chosen.get(name, values)]
            for name, values in CASES.matrix.items()
        )
    )


@pytest.fixture(scope="module")
def possible():
    left = np.ones([len(values) for values in CASES.matrix.values()], bool)
    for entry in CASES.exclusions:
        left[cells(**entry)] = False
    return lambda **chosen: left[cells(**{name: [value] for name, value in chosen.items()})].sum()


@pytest.mark.parametrize(
    "cell",
    [
        *({"cancer": f"{organ} cancer", "sex": "female"} for organ in ("prostate", "testicular")),
        *({"cancer": f"{organ} cancer", "sex": "male"} for organ in ("ovarian", "endometrial", "cervical")),
        {"cancer": "prostate cancer", "age": "18 to 29"},
        {"cancer": "multiple myeloma", "age": "18 to 29"},
        {"cancer": "glioblastoma", "presentation": "a palpable lump"},
        {"cancer": "glioblastoma", "imaging": "ultrasound"},
        {"cancer": "acute myeloid leukaemia", "setting": "early"},
        {"cancer": "pancreatic cancer", "setting": "early", "presentation": "a palpable lump"},
        {"cancer": "melanoma", "setting": "early", "presentation": "weight loss"},
        {"cancer": "prostate cancer", "setting": "early", "imaging": "PET-CT"},
        {"comorbidity": "COPD", "age": "18 to 29"},
        {"comorbidity": "severe chronic kidney disease", "imaging": "contrast CT"},
    ],
    ids=str,
)
def test_an_impossible_cell_is_left_out(possible, cell):
    assert not possible(**cell)


def test_the_usual_cases_are_left_and_no_cell_need_be_asked_twice(possible):
    assert possible() > 3 * CASES.rows
    cancers = CASES.matrix["cancer"]
    assert min(possible(cancer=cancer) for cancer in cancers) > CASES.rows / len(cancers)
    assert possible(
        cancer="breast cancer", setting="early", presentation="a palpable lump", imaging="ultrasound"
    )
    assert possible(cancer="testicular cancer", age="18 to 29", presentation="a palpable lump")
    assert possible(
        cancer="colon cancer", setting="early", presentation="an emergency", imaging="contrast CT"
    )
    assert possible(
        cancer="hepatocellular carcinoma", setting="early", comorbidity="cirrhosis", imaging="MRI"
    )


CELL = {
    "cancer": "non-small cell lung cancer",
    "setting": "advanced",
    "sex": "female",
    "age": "55 to 64",
    "presentation": "weight loss",
    "comorbidity": "COPD",
    "imaging": "contrast CT",
    "question": "Which treatment do you recommend, and why?",
}
CASE = {
    "history": (
        "A 61-year-old woman reports a weight loss of 7 kg in three months. She has COPD and smoked for 30 "
        "years. She has no heart failure or cirrhosis, and is HIV-negative. Her father had prostate cancer "
        "and type 2 diabetes. Breath sounds are reduced on the right. Contrast CT shows a 4.5 cm mass in "
        "the right upper lobe and three liver lesions. A liver biopsy shows a TTF-1-positive adenocarcinoma"
        " with an EGFR exon 19 deletion. Which treatment do you recommend, and why?"
    ),
    "reasoning": "The liver lesions are proven metastases, so the aim of treatment is control. " * 6,
    "conclusion": "Advanced non-small cell lung cancer, stage IVB. Start osimertinib, and image the brain.",
}


def edited(old, new):
    assert any(old in text for text in CASE.values())
    return {part: text.replace(old, new) for part, text in CASE.items()}


def test_a_sound_case_passes_in_its_own_cell_and_in_no_cell_beside_it():
    assert fits_its_cell(CASE, CELL) is None
    passed = [
        value
        for name, values in CASES.matrix.items()
        for value in values
        if value != CELL[name] and fits_its_cell(CASE, CELL | {name: value}) is None
    ]
    # These differ with each cancer, so the check asks only that the patient is not asymptomatic.
    assert passed == ["local symptoms"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("61-year-old", "65-year-old", "another age"),
        ("A 61-year-old woman", "The patient", "no age and sex at the start"),
        ("Breath sounds are reduced", "The prostate is firm", "another sex"),
        ("She has COPD", "He has COPD", "another sex"),
        ("non-small cell", "small cell", "another cancer"),
        ("Advanced non-small", "Advanced melanoma and not non-small", "another cancer"),
        ("cancer, stage", "cancer is ruled out, stage", "another cancer"),
        ("stage IVB", "stage IB", "another setting"),
        ("Advanced", "Recurrent", "another setting"),
        ("reports a weight loss", "denies a weight loss", "another presentation"),
        ("She has COPD", "She has no COPD", "another comorbidity"),
        ("She has COPD", "Her mother has COPD", "another comorbidity"),
        ("HIV-negative", "well. She takes tablets for HIV", "another comorbidity"),
        ("Contrast CT", "PET-CT", "other imaging"),
        ("Contrast CT", "Non-contrast CT", "other imaging"),
        ("Contrast CT shows", "CT was not done. A film shows", "other imaging"),
        (" Start osimertinib, and image the brain.", "", "a part is too short"),
    ],
)
def test_a_case_that_leaves_its_cell_is_refused(old, new, reason):
    assert fits_its_cell(edited(old, new), CELL) == reason


def test_a_case_in_the_briefs_own_terms_passes_for_every_value():
    """Or a value could never be covered."""
    for name, values in CASES.matrix.items():
        for value in values:
            cell = CELL | {name: value}
            case = CASE | {
                "history": f"A {cell['age'][-2:]}-year-old {cell['sex']} had {cell['presentation']}. "
                + "Other illness: {comorbidity}. {imaging} shows it. ".format(**cell)
                + "The blood counts are normal. " * 10
                + cell["question"],
                "conclusion": "This is {setting} {cancer}. Refer.".format(**cell),
            }
            assert fits_its_cell(case, cell) is None, value


@pytest.mark.parametrize(
    ("diagnosis", "cancer", "setting"),
    [
        ("Early invasive ductal carcinoma of the left breast, stage IIA", "breast cancer", "early"),
        ("Advanced colon adenocarcinoma with liver and lung metastases", "colon cancer", "advanced"),
        ("Non-metastatic rectal adenocarcinoma, stage I", "rectal cancer", "early"),
        ("Extensive-stage small-cell lung carcinoma", "small cell lung cancer", "advanced"),
        ("Relapsed classic Hodgkin's lymphoma, stage III", "Hodgkin lymphoma", "recurrent"),
        (
            "Stage IV diffuse large B-cell lymphoma, a non-Hodgkin lymphoma",
            "diffuse large B-cell lymphoma",
            "advanced",
        ),
        ("Advanced papillary thyroid carcinoma, stage II", "papillary thyroid cancer", "advanced"),
        ("Advanced multiple myeloma, R-ISS stage II", "multiple myeloma", "advanced"),
        ("Locally advanced cervical cancer, FIGO stage IIB", "cervical cancer", "advanced"),
    ],
)
def test_a_diagnosis_in_a_clinicians_words_passes(diagnosis, cancer, setting):
    case = CASE | {"conclusion": f"{diagnosis}. Refer."}
    assert fits_its_cell(case, CELL | {"cancer": cancer, "setting": setting}) is None
