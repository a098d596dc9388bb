# Serve one of quantreg's methods on an l1 median problem. The protocol is worker.py's.

if (!requireNamespace("quantreg", quietly = TRUE)) {
  cat('{"missing": "quantreg"}\n')
  quit()
}
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
method <- sub("quantreg ", "", arguments[3])

read_doubles <- function(file) readBin(file, "double", file.size(file) / 8)
strengths <- read_doubles("strengths") # one for each member of a batch
ys <- matrix(read_doubles("y"), ncol = length(strengths))
Xs <- array(read_doubles("X"), c(file.size("X") / 8 / length(ys), dim(ys)))
p <- nrow(Xs)
members <- lapply(seq_along(strengths), function(i) {
  # quantreg sums the loss, and its penalty passes through the check loss, which halves it.
  list(X = cbind(1, t(Xs[, , i])), y = ys[, i], lambda = 2 * nrow(ys) * strengths[i])
})

# The penalty as p more rows, for the methods that have none of their own.
augmented <- function(fit, data, ...) {
  fit(rbind(data$X, cbind(0, diag(data$lambda, p))), c(data$y, numeric(p)), ...)
}
fit <- switch(method,
  lasso = function(data, tol) quantreg::rq.fit.lasso(data$X, data$y, lambda = data$lambda, eps = tol),
  fn = function(data, tol) augmented(quantreg::rq.fit.fnb, data, eps = tol),
  pfn = function(data, tol) augmented(quantreg::rq.fit.pfn, data, eps = tol),
  br = function(data, tol) augmented(quantreg::rq.fit.br, data)
)

# The interior-point methods spend their time in the BLAS, so say which one this is.
blas <- extSoftVersion()[["BLAS"]]
blas <- file.path(basename(dirname(blas)), basename(blas))
cat(sprintf('{"version": "%s (R %s, %s)"}\n', packageVersion("quantreg"), getRversion(), blas))

requests <- file("stdin", "r")
while (length(request <- readLines(requests, 1))) {
  tol <- if (request != "null") as.numeric(request)
  set.seed(0) # pfn subsamples, and its repeats must be the solve that was judged
  start <- Sys.time()
  coef <- sapply(members, function(data) fit(data, tol)$coefficients)
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  writeBin(as.numeric(coef), "solution")
  cat(sprintf('{"seconds": %.6f, "converged": true}\n', seconds))
}
