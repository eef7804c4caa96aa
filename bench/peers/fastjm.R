# Prints the seconds that FastJM takes, with standard errors. It has no delayed entry.
# Rscript fastjm.R visits.csv subjects.csv
suppressMessages(library(FastJM))
files <- commandArgs(TRUE)
visits <- read.csv(files[1])
subjects <- read.csv(files[2])
visits$x <- subjects$x[match(visits$id, subjects$id)]
seconds <- system.time(
  fit <- jmcs(
    ydata = visits, cdata = subjects, long.formula = y ~ t + x, random = ~ t | id,
    surv.formula = Surv(exit, status) ~ x + w, control = jmcs_control(opt = "optim")
  )
)[["elapsed"]]
stopifnot(fit$convergence == 1, all(is.finite(fit$sebeta)))
cat("\n", seconds, "\n")
