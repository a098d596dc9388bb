# Rewards with Cauchy noise: the check loss against the squared loss.
out: runs/studies/bandit-cauchy
problem: models.bandits.Linear
rounds: 8192
repeats: 10
grid:
  df: [1]
  parameter: [shared, per arm]
  policy: &policies ["Greedy, check loss", Greedy, uniform]
figures:
  bandit-cauchy:
    title: Cauchy rewards
    x: round
    y: regret
    panels: [parameter]
    lines: policy
    log: xy
    guide: 0.5
    labels: {regret: cumulative regret}
findings:
  slope: {report: slope, x: round, y: regret, by: [parameter, policy, since], where: {settled: [1]}}
  ratios: {report: ratios, x: policy, y: regret, by: [parameter], where: {final: [1]}}
quick:
  rounds: 256
  grid: {df: [1], parameter: [shared], policy: *policies}
