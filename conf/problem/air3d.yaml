name: air3d
evader_speed: 5.0
pursuer_speed: 5.0
evader_turn_rate: 1.0
pursuer_turn_rate: 1.0
radius: 5.0
sigma: 0.0
T: 2.8
