# Corollary 1 of Chen and Banerjee: the rate for a sparse vector, from one-bit measurements.
out: runs/studies/one-bit
setting: models.one_bit.Sparse
repeats: 50
sizes: [125, 250, 500, 1000, 2000, 4000]
grid:
  p: [250, 1000]
  s: [5, 10]
figures:
  rate-one-bit:
    title: One-bit measurements of a sparse vector
    x: rescaled
    y: error
    panels: [estimator]
    lines: s
    dashes: p
    log: xy
    guide: -0.5
    labels: {rescaled: n / (s log p), error: error of the direction}
findings:
  slope: {report: slope, x: rescaled, y: error, by: &curve [estimator, p, s]}
  error-over-rate: {report: ends, x: n, y: error_over_rate, by: *curve}
quick:
  sizes: [250, 1000]
  grid: {p: [50], s: [5]}
