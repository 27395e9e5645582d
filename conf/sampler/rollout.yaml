kind: rollout
