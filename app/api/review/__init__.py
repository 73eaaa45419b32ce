"""The logic of the review routes: revisions of a record, and their representation in the API."""
