from .api.editing import edit as edit
from .api.editing import fit as fit
from .api.model import Model as Model
from .api.model import load_model as load_model
from .api.result import Result as Result
from .errors import InputError as InputError
from .inference.estimate import estimate as estimate
from .inference.pool import pool as pool
from .inference.regress import regress as regress
from .options import Options as Options
from .rules.analysis.analyse import check as check
from .rules.load import load_rules as load_rules
from .rules.ruleset import RuleSet as RuleSet
from .simulation.evaluate import evaluate as evaluate
from .simulation.survey import example_survey as example_survey

__version__: str
