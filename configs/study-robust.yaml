# Figure 4.2 of Sivakumar's thesis: heavy-tailed noise, and outliers.
out: runs/studies/robust
setting: models.robust.Robust
repeats: 100
sizes: [200]
grid:
  df: [1, 1.5, 2, 3, 5, 10]
  percent: [0]
also:
  - {df: [.inf], percent: [2.5, 5, 7.5, 10, 12.5, 15]}
figures:
  figure-4.2-tails:
    title: Student-t noise
    x: df
    y: error
    statistic: spread
    where: &tails {percent: [0]}
    lines: estimator
    log: x
    labels: &labels
      df: degrees of freedom
      percent: per cent of the noise multiplied by 10
      error: estimation error
  figure-4.2-outliers:
    title: Outliers
    x: percent
    y: error
    statistic: spread
    where: &outliers {df: [.inf]}
    lines: estimator
    labels: *labels
findings:
  tails: {report: ends, x: df, y: error, by: [estimator], where: *tails}
  outliers: {report: ends, x: percent, y: error, by: [estimator], where: *outliers}
  least-error: {report: ranking, x: estimator, y: error, by: [df, percent]}
quick:
  grid: {df: [1, 10], percent: [0]}
  also: [{df: [.inf], percent: [2.5, 15]}]
