name: edm
sigma_min: null  # the noise's deviation at t = 0; null: 0.002
sigma_max: null  # that at t = 1; null: 80
rho: null        # its root of this degree grows evenly; null: 7
