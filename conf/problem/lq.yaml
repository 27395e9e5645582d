name: lq
d: 4
seed: 0 # of the matrices that are left null
A: null
B: null
C: null
Q: null
R: null
S: null
G: null
sigma: null
T: 1.0
