# The estimates of survey, mitools, mice and lavaan, for agreement.py: Rscript agreement.R DIRECTORY LOADER
suppressMessages({library(survey); library(mitools)})
arguments <- commandArgs(trailingOnly = TRUE)
directory <- arguments[1]
source(arguments[2])
imputations <- read_imputations(file.path(directory, "result"))
write_table <- function(frame, name) write.csv(frame, file.path(directory, name), row.names = FALSE)

linear <- log(turnover) ~ log(staff) * sector
logistic <- exporter ~ log(staff) + log(turnover)
tight <- glm.control(epsilon = 1e-14, maxit = 100)
designs <- list(
  weights = function(data) svydesign(~1, weights = ~weight, data = data),
  strata = function(data) svydesign(~1, strata = ~stratum, fpc = ~firms, weights = ~weight, data = data),
  clusters = function(data) svydesign(~town, strata = ~stratum, fpc = ~towns, weights = ~weight, nest = TRUE, data = data)
)
statistics <- list(
  total = function(d) svytotal(~turnover, d),
  mean = function(d) svymean(~profit, d),
  ratio = function(d) svyratio(~wages, ~staff, d),
  share = function(d) svymean(~sector, d),
  quantile = function(d) svyquantile(~turnover, d, c(0.25, 0.5, 0.75), qrule = "math"),
  domains = function(d) svyby(~turnover, ~sector, d, svytotal),
  domain_means = function(d) svyby(~wages, ~sector, d, svymean),
  linear = function(d) svyglm(linear, d),
  logistic = function(d) svyglm(logistic, d, family = quasibinomial, control = tight)
)
rows <- list()
for (design in names(designs)) for (statistic in names(statistics)) {
  design_objects <- lapply(imputations, designs[[design]])
  fits <- lapply(design_objects, statistics[[statistic]])
  variances <- lapply(fits, function(fit) diag(as.numeric(SE(fit))^2, length(coef(fit))))
  pooled <- MIcombine(lapply(fits, coef), variances)
  rows[[length(rows) + 1]] <- data.frame(
    design, statistic, estimate = coef(pooled), std_error = sqrt(diag(vcov(pooled))), large_sample_df = pooled$df
  )
}
write_table(do.call(rbind, rows), "survey.csv")

mids <- suppressWarnings(as_mids(imputations))
fits <- list(
  linear = with(mids, lm(log(turnover) ~ log(staff) * sector)),
  logistic = with(mids, glm(exporter ~ log(staff) + log(turnover), binomial, control = glm.control(1e-14, 100)))
)
for (name in names(fits)) write_table(mice::pool(fits[[name]])$pooled, paste0("mice_", name, ".csv"))
write_table(summary(fits$linear), "tidy.csv")

reading <- read.csv(file.path(directory, "reading.csv"))
model <- "read ~ parents + iq + ses + treat"
models <- list(without = model, with = paste(model, "absent ~~ read + parents + iq + ses + treat",
  "parents ~~ iq + ses + treat", "iq ~~ ses + treat", "ses ~~ treat", sep = "\n"))
for (name in names(models)) {
  fit <- lavaan::sem(models[[name]], reading, missing = "fiml", fixed.x = FALSE)
  write_table(lavaan::parameterEstimates(fit), paste0("lavaan_", name, ".csv"))
}
