# Figures 3.1 and 3.2 of Sivakumar's thesis: Gaussian against exponential data.
out: runs/studies/subexponential
setting: models.subexponential.Subexponential
repeats: 100
sizes: [25, 50, 75, 100, 125, 150, 175, 200, 225, 250, 275, 300, 325, 350, 375, 400, 425, 450, 475, 500]
grid:
  norm: [ℓ1, groups]
  data: [Gaussian, exponential]
  p: [500, 750, 1000]
figures:
  figure-3.1:
    title: Support recovery by penalised least squares
    x: rescaled
    y: success
    statistic: share
    panels: [norm]
    lines: p
    dashes: data
    labels: &labels
      rescaled: n / (s log p), or n / (s (size + log groups))
      success: probability of success
      error: estimation error
      n: sample size n
  figure-3.2:
    title: Estimation error at p = 500
    x: n
    y: error
    statistic: spread
    where: {p: [500]}
    panels: [norm]
    lines: data
    labels: *labels
findings:
  transition: {report: transition, x: rescaled, y: success, by: [norm, p, data]}
  least-error: {report: ranking, x: data, y: error, by: [norm, n], where: {p: [500]}}
quick:
  sizes: [50, 150, 300]
  grid: {norm: [ℓ1, groups], data: [Gaussian, exponential], p: [500]}
