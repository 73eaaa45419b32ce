"""The forms that rules come in. Each is turned into statements of the rule language."""
