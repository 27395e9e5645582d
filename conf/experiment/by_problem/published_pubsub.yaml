# @package _global_
problem:
  publisher_weight: 2.0
sampler:
  points: ${pubsub_points:${problem.N}} # 1000·d²
  box_scale: 3.0 # [−1.5, 1.5]ᵈ
