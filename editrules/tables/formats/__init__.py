"""One reader for each format of data file. Libraries quote confidential lines in errors, so none is passed on."""
