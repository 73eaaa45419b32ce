# Load a result directory of CSV files in mitools or mice. See docs/estimates.md.

# The completed data sets, each with every column of the batch.
read_imputations <- function(result_directory, unresolved = c("refuse", "include", "drop")) {
  unresolved <- match.arg(unresolved)
  read_table <- function(name) {
    read.csv(file.path(result_directory, name), colClasses = "character", na.strings = "", check.names = FALSE, encoding = "UTF-8")
  }
  edited <- read_table("edited.csv")
  stacked <- read_table("imputations.csv")
  is_unresolved <- edited$edit_status == "unresolved"
  if (any(is_unresolved) && unresolved == "refuse") stop("There are unresolved records. Set 'unresolved' to 'include' or 'drop'.")
  long <- edited[rep(seq_len(nrow(edited)), length.out = nrow(stacked)), names(edited) != "edit_status"]
  long[names(stacked)[-1]] <- stacked[-1]
  is_converted <- names(long) != names(stacked)[2] # Ids stay text.
  long[is_converted] <- type.convert(long[is_converted], as.is = FALSE, na.strings = "")
  lapply(split(long, as.integer(stacked$imputation)), function(completed) {
    completed <- completed[!(is_unresolved & unresolved == "drop"), ]
    rownames(completed) <- NULL
    completed
  })
}

# mice keeps one value for a cell that it takes as observed, so each cell that differs between imputations is set to NA.
as_mids <- function(imputations) {
  incomplete <- imputations[[1]]
  for (completed in imputations) for (name in names(completed)) incomplete[which(completed[[name]] != imputations[[1]][[name]]), name] <- NA
  long <- do.call(rbind, c(list(incomplete), imputations))
  long$.imp <- rep(0:length(imputations), each = nrow(incomplete))
  mice::as.mids(long)
}
