# Writes the R data files in this directory: Rscript write_files.R
responses <- data.frame(id = factor(c("ann", "bo")), E1 = c(1L, 0L), E2 = c(0, 1), E3 = c(1L, NA))
scores <- matrix(c(1L, 0L, 0L, 1L, 1L, NA), 2, dimnames = list(c("ann", "bo"), c("E1", "E2", "E3")))
q <- matrix(c(1, 0, 1, 0, 1, 1), 3, dimnames = list(c("E1", "E2", "E3"), c("add", "carry")))

save(responses, q, file = "tables.RData")
saveRDS(list(dat = scores, Q = `rownames<-`(q, NULL), title = "Spring"), "list.rds", compress = "xz")
saveRDS(responses, "frame.rds")
saveRDS(structure(responses, class = c("tbl_df", "tbl", "data.frame")), "tibble.rds")
saveRDS(scores, "matrix.rds")
saveRDS(`rownames<-`(scores, NULL), "column_names.rds")
saveRDS(unname(scores), "no_names.rds")
