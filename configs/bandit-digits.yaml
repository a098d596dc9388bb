# Greedy at its defaults against tuned baselines, on images of digits with 200 useless columns.
out: runs/studies/bandit-digits
problem: models.bandits.Digits
rounds: 1797
repeats: 8
batch: 4
grid:
  distractors: [200]
  policy: &policies [Greedy, LinUCB, Thompson, ε-greedy, uniform]
tuning:
  LinUCB: {alpha: [0.5, 1, 2], ridge: [30, 100]}
  Thompson: {alpha: [0.05, 0.1], ridge: [100, 300]}
  ε-greedy: {epsilon: [0.05, 0.15], ridge: [100]}
figures:
  bandit-digits:
    title: Digits
    x: round
    y: regret
    lines: policy
    labels: {regret: mistakes}
findings:
  ratios: {report: ratios, x: policy, y: regret, where: {final: [1]}}
quick:
  rounds: 64
  grid: {distractors: [4], policy: *policies}
