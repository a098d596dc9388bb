# Corollaries 27 to 32 of Sivakumar's thesis: regret against T, σ, p and the number of arms.
out: runs/studies/bandit-scaling
problem: models.bandits.Linear
rounds: 8192
repeats: 4
grid:
  parameter: [shared, per arm]
  norm: [ℓ1, groups, nuclear, ridge]
  p: [64]
  arms: [3]
  smoothing: [1]
  policy: &both [Greedy, episodic]
also:
  - {policy: ["episodic, no Puffer"]}
  - {smoothing: [0.25, 4]}
  - {p: [16, 144]}
  - {arms: [2, 5]}
figures:
  bandit-rounds:
    <<: &layout
      x: round
      y: regret
      where: &centre {p: [64], arms: [3], smoothing: [1]}
      panels: [parameter, norm]
      columns: 4
      lines: policy
      log: xy
      labels:
        regret: cumulative regret
        error: estimation error
        eigenvalue: smallest eigenvalue
        smoothing: σ √p
    title: Regret against the number of rounds
    guide: 0.5
  bandit-error: {<<: *layout, title: Estimation error at the last refit, y: error}
  bandit-eigenvalue: {<<: *layout, title: Diversity of the chosen contexts, y: eigenvalue, log: x}
  bandit-sigma:
    <<: *layout
    title: Final regret against the smoothing
    x: smoothing
    where: &sigma {p: [64], arms: [3], policy: *both, final: [1]}
  bandit-p:
    <<: *layout
    title: Final regret against the dimension
    x: p
    where: &p {arms: [3], smoothing: [1], policy: *both, final: [1]}
  bandit-arms:
    <<: *layout
    title: Final regret against the number of arms
    x: arms
    where: &arms {p: [64], smoothing: [1], policy: *both, final: [1]}
findings:
  slope-rounds:
    report: slope
    x: round
    y: regret
    by: [parameter, norm, p, arms, smoothing, policy, since]
    where: {settled: [1]}
  slope-sigma:
    {report: slope, x: smoothing, y: regret, by: &by [parameter, norm, policy], where: *sigma}
  slope-p: {report: slope, x: p, y: regret, by: *by, where: *p}
  slope-arms: {report: slope, x: arms, y: regret, by: *by, where: *arms}
  puffer:
    report: ratios
    x: policy
    y: regret
    by: [parameter, norm]
    where: {<<: *centre, policy: [episodic, "episodic, no Puffer"], final: [1]}
quick:
  rounds: 128
  grid: {parameter: [shared], norm: [ℓ1], p: [64], arms: [3], smoothing: [1], policy: *both}
  also:
    - {policy: ["episodic, no Puffer"]}
    - {smoothing: [4]}
    - {p: [16]}
    - {arms: [2]}
