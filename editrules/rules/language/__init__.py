"""The rule language: from text, through a syntax tree, to conditions. Nothing is ever evaluated as code."""
