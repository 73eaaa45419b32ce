"""Write the simulated survey of this directory: python examples/make_survey.py [DIRECTORY] [RECORDS]"""

import sys
from pathlib import Path

from editrules.simulation.survey import example_survey

output_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
survey = example_survey(records=int(sys.argv[2]) if len(sys.argv) > 2 else 500, seed=1)

output_directory.mkdir(parents=True, exist_ok=True)
survey.reported.write_csv(output_directory / "survey.csv")
survey.truth.write_csv(output_directory / "survey_truth.csv")
(output_directory / "survey.rules").write_text(survey.rules, encoding="utf-8")
