# Writes the files in this folder. Run it here: Rscript write.R
cohort <- data.frame(
  id = c(1, 100000, 15000000), t = c(0.5, 1.125, NA), n = c(1L, NA, 3L), dead = c(TRUE, NA, FALSE),
  arm = factor(c("b", "b", "a"), levels = c("b", "a")), note = c('5" é', "x", "a b"),
  born = as.Date(c("1950-01-02", NA, "2001-03-04"))
)
write.table(cohort, "default.txt")
write.table(cohort, "tabs.txt", sep = "\t")
write.table(cohort, "bare.txt", sep = "\t", quote = FALSE, na = "")
write.table(cohort, "commas.txt", sep = ",")
write.csv2(cohort, "semicolons.csv")
write.table(cbind(cohort, unmeasured = NA), "last-empty.txt", sep = "\t", na = "")

subjects <- structure(cohort[c("id", "arm")], class = c("tbl_df", "tbl", "data.frame"))
helper <- function(x) x
save(cohort, subjects, helper, file = "workspace.RData")

cohort$seen <- as.POSIXct(c("2020-01-01 12:00", NA, NA), tz = "UTC")
cohort$gap <- as.difftime(c(1, 2, NA), units = "weeks")
cohort$status <- structure(c(0, 1, 0), labels = c(alive = 0, dead = 1), class = "haven_labelled")
saveRDS(cohort, "cohort.rds")
