import emlpc

model = emlpc.compile_source("model M over O(2) { input x: V output y: Scalar = linear(norm(x), Scalar) }")
emlpc.fit(model, "trajectories.npz", ode=0.1)
