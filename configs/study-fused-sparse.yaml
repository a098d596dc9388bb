# Proposition 2 of Chen and Banerjee: the rate for a vector with few jumps, from one-bit measurements.
out: runs/studies/fused-sparse
setting: models.one_bit.FusedSparse
repeats: 50
sizes: [125, 250, 500, 1000, 2000, 4000]
grid:
  p: [250, 1000]
  s: [5, 10]
figures:
  rate-fused-sparse:
    title: One-bit measurements of a vector with few jumps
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
