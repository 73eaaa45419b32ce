"""The public entry points: `edit`, `fit`, `Model` and `Result`."""
