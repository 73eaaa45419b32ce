"""Documented limits on rules. Input that exceeds one is rejected while it is read."""

MAX_BYTES = 1_000_000  # of rule text, included files counted together
MAX_RULES = 10_000
MAX_FIELDS = 2_000
MAX_NESTING = 40
MAX_TERMS = 200_000  # names, numbers and operators in all rules, after expanding groups and definitions
MAX_RULE_CONDITIONS = 5_000  # in one rule, in conjunctive normal form
MAX_CONDITIONS = 100_000
MAX_CODES = 10_000  # in one list
MAX_DIGITS = 60  # of a number in a rule
MAX_DECIMALS = 30
MAX_PROBLEMS = 20  # reading stops after this many
MAX_ANALYSIS_SECONDS = 30
MAX_SEARCH_STEPS = 20_000  # branch-and-bound nodes in one solver call
