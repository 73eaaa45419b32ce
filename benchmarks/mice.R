# Impute a table with mice: Rscript mice.R INPUT OUTPUT METHOD IMPUTATIONS SEED
arguments <- commandArgs(trailingOnly = TRUE)
incomplete <- read.csv(arguments[1], na.strings = "", stringsAsFactors = TRUE)
method <- if (arguments[3] == "default") NULL else arguments[3]
imputed <- mice::mice(incomplete, m = as.integer(arguments[4]), method = method, seed = as.integer(arguments[5]), printFlag = FALSE)
long <- mice::complete(imputed, "long")
write.csv(cbind(imputation = long$.imp, long[names(incomplete)]), arguments[2], row.names = FALSE)
