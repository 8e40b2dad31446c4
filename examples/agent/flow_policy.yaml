_target_: flow_policy.FlowPolicy
hidden: [64, 64]
chunk: 3
candidates: 8
flow_steps: 4
gamma: 0.98
tau: 0.02
