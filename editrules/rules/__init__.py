"""Edit rules: their language, the check of records, and their analysis."""
