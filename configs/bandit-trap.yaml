# An adversary that traps greedy play at σ = 0, its cure by smoothing, and the default's escape.
out: runs/studies/bandit-trap
problem: models.bandits.Linear
rounds: 32768
repeats: 8
grid:
  adversary: [trap]
  p: [16]
  parameter: [shared, per arm]
  smoothing: [0, 0.1, 0.5]
  policy: &policies [Greedy, "Greedy, no exploration", episodic]
figures:
  bandit-trap:
    title: The trap
    x: round
    y: regret
    panels: [parameter, smoothing]
    lines: policy
    log: xy
    labels: {regret: cumulative regret, smoothing: σ √p}
findings:
  slope:
    <<: &slope {report: slope, x: round, y: regret, by: [parameter, smoothing, policy, since]}
    where: {settled: [1]}
  slope-late: {<<: *slope, where: {round: [4096, 8192, 16384, 32768]}}
  escape: {report: ratios, x: policy, y: regret, by: [parameter, smoothing], where: {final: [1]}}
quick:
  rounds: 8192
  grid: {adversary: [trap], p: [16], parameter: [shared], smoothing: [0, 0.5], policy: *policies}
