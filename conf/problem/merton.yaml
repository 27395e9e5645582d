name: merton
assets: 1
risk_aversion: 2.0
rate: 0.03
mu: null # returns above the rate
sigma: null
T: 1.0
