# Prints the seconds that JM takes on PBC, with the two fits that it needs to start from.
# Rscript jm.R visits.csv subjects.csv causes
suppressMessages(library(JM))
arguments <- commandArgs(TRUE)
visits <- read.csv(arguments[1])
subjects <- read.csv(arguments[2])
seconds <- system.time({
  marker <- lme(log(bili) ~ year, random = ~ year | id, data = visits)
  if (arguments[3] == "1") {
    events <- coxph(Surv(exit, death) ~ trt, data = subjects, x = TRUE)
    fit <- jointModel(marker, events, timeVar = "year", method = "weibull-PH-aGH")
  } else {
    subjects$status <- factor(subjects$status, labels = c("alive", "transplant", "death"))
    rows <- crLong(subjects, "status", "alive")
    events <- coxph(Surv(exit, status2) ~ trt * strata + strata(strata), data = rows, x = TRUE)
    fit <- jointModel(
      marker, events, timeVar = "year", method = "spline-PH-aGH", CompRisk = TRUE,
      interFact = list(value = ~ strata, data = rows)
    )
  }
})[["elapsed"]]
cat("\n", seconds, "\n")
