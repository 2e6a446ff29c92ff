# A bundle for unseen networks: attack families as classes, and only inputs that describe behaviour.
data:
  classes: families
  portable: true
  # Excluded: ports, TCP windows, header sizes, the ECN bits and minimum inter-arrival times, which identify
  # a host or a capture setup; constant columns; and columns that duplicate or are derived from these.
  inputs:
    - Protocol
    - Flow Duration
    - Tot Fwd Pkts
    - Tot Bwd Pkts
    - TotLen Fwd Pkts
    - TotLen Bwd Pkts
    - Fwd Pkt Len Max
    - Fwd Pkt Len Min
    - Fwd Pkt Len Mean
    - Fwd Pkt Len Std
    - Bwd Pkt Len Max
    - Bwd Pkt Len Min
    - Bwd Pkt Len Mean
    - Bwd Pkt Len Std
    - Flow IAT Mean
    - Flow IAT Std
    - Flow IAT Max
    - Fwd IAT Tot
    - Fwd IAT Std
    - Fwd IAT Max
    - Bwd IAT Tot
    - Bwd IAT Std
    - Bwd IAT Max
    - SYN Flag Cnt  # PSH on the first packet
    - PSH Flag Cnt  # SYN on the first packet
    - ACK Flag Cnt
    - Active Mean
    - Idle Mean
balance:
  method: smote
  varied_benign: 60000
network:
  kernel_rank: 32
  # Nearly every flow that a sensor sees is benign. Each family's logit is then raised to reach this recall.
  benign_prior: 0.995
  least_recall: 0.95
conversation:
  windows: 320000
  # Cost is linear in the 16 time steps, and a few hundred connection histories cannot train a larger network.
  network:
    lstm_units: [32, 16]
    dense_units: 32
    vae_units: [64, 32]
    latent_size: 8
    learning_rate: 0.003
    epochs: 7
    benign_prior: 0.9
    vae_epochs: 2
    cutoffs: [0.9]
    inference_batch: 24
    shap_rows: 8
