# Figures 5.1 to 5.4 of Sivakumar's thesis: single-index models.
out: runs/studies/single-index
setting: models.single_index.SingleIndex
repeats: 50
sizes: [250, 500, 750, 1000, 1250, 1500, 1750, 2000]
grid:
  data: [Gaussian, Cauchy, outliers, Pareto]
shared:
  link: [linear, logistic, cubic, sine, reciprocal]
figures:
  figure-5.1: &figure
    title: Gaussian design and noise
    where: {data: [Gaussian]}
    x: n
    y: error
    panels: [link]
    lines: estimator
    log: y
    labels: {n: sample size n, error: error of the direction}
  figure-5.2: {<<: *figure, title: "Gaussian design, Cauchy noise", where: {data: [Cauchy]}}
  figure-5.3: {<<: *figure, title: "Gaussian design, 5% outliers", where: {data: [outliers]}}
  figure-5.4: {<<: *figure, title: Pareto design and noise, where: {data: [Pareto]}}
findings:
  least-error: &ranking {report: ranking, x: estimator, y: error, by: [data, link, n]}
  least-error-of-means:
    <<: *ranking
    where: {estimator: [least squares, truncated, unweighted SIR, weighted SIR, rank]}
  slope: {report: slope, x: n, y: error, by: [data, link, estimator]}
  zero-fits: {report: ends, x: n, y: zero, by: [data, link, estimator]}
quick:
  sizes: [150, 400]
  grid: {data: [Gaussian, Cauchy, outliers, Pareto], p: [50]}
  shared: {link: [cubic, reciprocal]}
