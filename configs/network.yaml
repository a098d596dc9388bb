# Classify handwritten digits, and prune the hidden units that are not needed.
out: runs/network
data: Digits
hidden: [128]
prune: units
strength: 0.002
