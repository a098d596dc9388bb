# Figure 4.1 of Sivakumar's thesis: the phase transition of quantile regression.
out: runs/studies/quantile
setting: models.quantile.Quantile
repeats: 100
sizes: [10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 110, 120, 130]
grid:
  norm: [ℓ1, groups]
  p: [500, 750, 1000]
  tau: [0.5]
also:
  - {p: [500], tau: [0.1, 0.9]}
figures:
  figure-4.1: &figure
    title: Support recovery by quantile regression
    x: rescaled
    y: success
    statistic: share
    panels: [norm, estimator]
    columns: 2
    lines: p
    dashes: tau
    labels:
      rescaled: n / (s log p), or n / (s (size + log groups))
      success: probability of success
      share_interpolated: interpolated samples / n
      tau: τ
  figure-4.1-interpolated:
    <<: *figure
    title: The share of the samples that each fit passes through
    y: share_interpolated
    statistic: mean
findings:
  transition: {report: transition, x: n, y: success, by: &curve [estimator, norm, p, tau]}
  transition-rescaled: {report: transition, x: rescaled, y: success, by: *curve}
  interpolation: {report: transition, x: n, y: share_interpolated, by: *curve}
  interpolated: {report: ends, x: n, y: interpolated, by: *curve}
quick:
  sizes: [20, 100]
  grid: {norm: [ℓ1, groups], p: [100], tau: [0.5]}
  also: [{tau: [0.9]}]
