# Synthetic oncology cases, as many as OncoAgent's corpus had. They are not for clinical use.
# A language model wrote this matrix and checks.py. Have an oncologist read both, and a sample of the cases.
teacher:
  url: http://localhost:8000/v1
  model: Qwen/Qwen3.6-27B
  temperature: 0.85
  top_p: 0.95
  max_new_tokens: 1536  # So that a case fits the tiers' max_seq_length.
  concurrency: 64
rows: 97000

system: >-
  You are an oncologist who writes teaching cases. Every patient is invented, and has no name, date or record
  number. Follow current international guidelines, and use each cancer's own staging or risk system. Where the
  evidence is uncertain, say so. Cite no trial, dose or figure that you are unsure of.
prompt: |-
  Write one case to this brief.

  Cancer: {cancer}
  Setting: {setting}
  Patient: {sex}, aged {age}
  Came to attention through: {presentation}
  Other major illness: {comorbidity}
  Main imaging: {imaging}
  Question: {question}

  Reply in JSON with three fields of plain prose.
  history: 150 to 250 words. Open with "A NN-year-old woman" or "A NN-year-old man". Give the presentation, the
  other illness, the examination, and the findings of imaging, laboratory and pathology, in the brief's own terms
  where they fit. Give no stage and no plan. End with the question, word for word.
  reasoning: 200 to 400 words that lead step by step from those findings to the answer, and add no new finding.
  conclusion: at most 120 words. Its first sentence gives only the diagnosis: the cancer's full name, its stage or
  risk group, and whether it is early, advanced or recurrent. The rest answers the question.
json_schema: [history, reasoning, conclusion]

# The check holds a case to its cell, by its words. Only the judge looks at the medicine, and it is the same model.
check: recipes/oncoagent/checks.py:fits_its_cell
judge:
  rubric: >-
    The findings are plausible for {cancer}, the stage or risk group follows from them, and the answer is safe
    for this patient and in line with current guidelines.

variables:
  cancer:
    - breast cancer
    - non-small cell lung cancer
    - small cell lung cancer
    - oropharyngeal cancer
    - papillary thyroid cancer
    - oesophageal cancer
    - gastric cancer
    - colon cancer
    - rectal cancer
    - pancreatic cancer
    - hepatocellular carcinoma
    - renal cell carcinoma
    - bladder cancer
    - prostate cancer
    - testicular cancer
    - ovarian cancer
    - endometrial cancer
    - cervical cancer
    - melanoma
    - soft-tissue sarcoma
    - glioblastoma
    - Hodgkin lymphoma
    - diffuse large B-cell lymphoma
    - multiple myeloma
    - acute myeloid leukaemia
  setting: [early, advanced, recurrent]
  sex: [female, male]
  age: [18 to 29, 30 to 44, 45 to 54, 55 to 64, 65 to 74, 75 to 90]
  presentation: [local symptoms, a palpable lump, weight loss, an emergency, a test while asymptomatic]
  comorbidity:
    - none
    - type 2 diabetes
    - heart failure
    - severe chronic kidney disease
    - COPD
    - cirrhosis
    - HIV
    - rheumatoid arthritis
  imaging: [contrast CT, MRI, PET-CT, ultrasound]
  question:
    - What is the diagnosis, and what would complete the work-up?
    - Which treatment do you recommend, and why?
    - Which pathology or molecular results would change the treatment?
    - How does the patient's other illness change the treatment?
    - What is the outlook, and what follow-up and supportive care are needed?

# Cells that cannot occur, and those so rare or so far from practice that an equal share would mislead.
exclude:
  # Sex. About one breast cancer in a hundred is a man's.
  - {sex: female, cancer: [prostate cancer, testicular cancer]}
  - {sex: male, cancer: [breast cancer, ovarian cancer, endometrial cancer, cervical cancer]}

  # Age.
  - age: 18 to 29
    cancer: [non-small cell lung cancer, oropharyngeal cancer, oesophageal cancer, pancreatic cancer,
             bladder cancer, endometrial cancer, multiple myeloma]
  - {age: [18 to 29, 30 to 44], cancer: [small cell lung cancer, prostate cancer]}
  - {age: [65 to 74, 75 to 90], cancer: testicular cancer}
  - {age: 18 to 29, comorbidity: [heart failure, cirrhosis]}
  - {age: [18 to 29, 30 to 44], comorbidity: COPD}

  # These have no early, local stage.
  - {setting: early, cancer: [glioblastoma, multiple myeloma, acute myeloid leukaemia]}

  # A lump must be within a hand's reach, which a deep organ's is only once it is large or has spread.
  - presentation: a palpable lump
    cancer: [oesophageal cancer, rectal cancer, bladder cancer, prostate cancer, endometrial cancer,
             cervical cancer, glioblastoma, multiple myeloma, acute myeloid leukaemia]
  - presentation: a palpable lump
    setting: early
    cancer: [non-small cell lung cancer, small cell lung cancer, gastric cancer, colon cancer,
             pancreatic cancer, hepatocellular carcinoma, renal cell carcinoma]

  # A small tumour outside the gut seldom wastes the body, or brings a patient in by ambulance.
  - presentation: [weight loss, an emergency]
    setting: early
    cancer: [breast cancer, oropharyngeal cancer, papillary thyroid cancer, prostate cancer, testicular cancer,
             endometrial cancer, cervical cancer, melanoma, soft-tissue sarcoma]
  - presentation: weight loss
    setting: early
    cancer: [non-small cell lung cancer, hepatocellular carcinoma, bladder cancer, ovarian cancer]
  - {presentation: weight loss, cancer: [papillary thyroid cancer, glioblastoma]}
  - {presentation: a test while asymptomatic, setting: advanced, cancer: [glioblastoma, oesophageal cancer]}

  # Imaging that is not the main study for this cancer at any stage...
  - imaging: MRI
    cancer: [papillary thyroid cancer, oesophageal cancer, gastric cancer, testicular cancer, Hodgkin lymphoma,
             acute myeloid leukaemia]
  - {imaging: PET-CT, cancer: [hepatocellular carcinoma, renal cell carcinoma, glioblastoma, acute myeloid leukaemia]}
  - imaging: ultrasound
    cancer: [non-small cell lung cancer, small cell lung cancer, oesophageal cancer, gastric cancer, colon cancer,
             rectal cancer, cervical cancer, glioblastoma, multiple myeloma]
  # Myeloma's CT is low-dose and without contrast.
  - {imaging: contrast CT, cancer: multiple myeloma}

  # ...or while it is early...
  - {imaging: contrast CT, setting: early, cancer: [breast cancer, papillary thyroid cancer, prostate cancer]}
  - imaging: MRI
    setting: early
    cancer: [non-small cell lung cancer, small cell lung cancer, colon cancer, melanoma]
  - imaging: PET-CT
    setting: early
    cancer: [breast cancer, papillary thyroid cancer, colon cancer, rectal cancer, bladder cancer,
             prostate cancer, testicular cancer, ovarian cancer, endometrial cancer, melanoma]

  # ...or for these kidneys.
  - {imaging: contrast CT, comorbidity: severe chronic kidney disease}

  - {comorbidity: none, question: "How does the patient's other illness change the treatment?"}
