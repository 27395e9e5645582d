name: cole_hopf
d: 100
T: 1.0
