# The paper's schedule. Games that it did not train get obstacle2d's length.
# The direct PINN takes as many steps in all, and redraws its points every 500.
iterations: ${choose:${method}_${problem.name},{pi_pubsub:500,direct_pubsub:5000,other:${choose:${method},{direct:2000,other:1000}}}}
steps: ${choose:${method}_${problem.name},{pi_pubsub:5000,other:${choose:${method},{direct:500,other:1000}}}}
batch: ${oc.select:sampler.points,null}
optimizer: adam
learning_rate: 1.0e-3
decay: false
loss: mse
first_policies: random
