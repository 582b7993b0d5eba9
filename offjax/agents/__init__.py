"""The learners: DQN and TD3 on one training loop."""
