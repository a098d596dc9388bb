# Greedy at its defaults against tuned baselines, on a sparse parameter in 500 dimensions.
out: runs/studies/bandit-sparse
problem: models.bandits.Linear
rounds: 5000
repeats: 8
batch: 4
grid:
  p: [500]
  nonzeros: [5]
  arms: [10]
  policy: [Greedy, LinUCB, Thompson, episodic, "episodic, no Puffer", uniform]
tuning:
  LinUCB: {alpha: [0.1, 0.3, 1], ridge: [3]}
  Thompson: {alpha: [0.01, 0.03], ridge: [3]}
figures:
  bandit-sparse:
    title: A sparse parameter
    x: round
    y: regret
    lines: policy
    log: xy
    labels: {regret: cumulative regret}
findings:
  ratios:
    report: ratios
    x: policy
    y: regret
    where: {policy: [Greedy, LinUCB, Thompson], final: [1]}
  slope: {report: slope, x: round, y: regret, by: [policy, since], where: {settled: [1]}}
quick:
  rounds: 128
  grid: {p: [20], policy: [Greedy, LinUCB, Thompson, episodic, uniform]}
