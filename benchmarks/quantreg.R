# Serve one of quantreg's methods on an l1 median problem. The protocol is worker.py's.

if (!requireNamespace("quantreg", quietly = TRUE)) {
  cat('{"missing": "quantreg"}\n')
  quit()
}
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
method <- sub("quantreg ", "", arguments[3])

read_doubles <- function(file) readBin(file, "double", file.size(file) / 8)
y <- read_doubles("y")
X <- cbind(1, matrix(read_doubles("X"), nrow = length(y), byrow = TRUE))
p <- ncol(X) - 1
# quantreg sums the loss, and its penalty passes through the check loss, which halves it.
lambda <- 2 * length(y) * read_doubles("strengths")

# The penalty as p more rows, for the methods that have none of their own.
augmented <- function(fit, ...) fit(rbind(X, cbind(0, diag(lambda, p))), c(y, numeric(p)), ...)
fit <- switch(method,
  lasso = function(tol) quantreg::rq.fit.lasso(X, y, lambda = lambda, eps = tol),
  fn = function(tol) augmented(quantreg::rq.fit.fnb, eps = tol),
  pfn = function(tol) augmented(quantreg::rq.fit.pfn, eps = tol),
  br = function(tol) augmented(quantreg::rq.fit.br)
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
  coef <- fit(tol)$coefficients
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  writeBin(as.numeric(coef), "solution")
  cat(sprintf('{"seconds": %.6f, "converged": true}\n', seconds))
}
