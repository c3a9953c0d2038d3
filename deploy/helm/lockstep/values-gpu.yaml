# gpt-oss-20b on one GPU of 24 GB or more. Use it with the values that `scripts/images --cuda` prints.
model:
  name: openai/gpt-oss-20b
  cache:
    size: 30Gi
compute:
  device: cuda
  # The model's whole context would need a larger GPU.
  extraArgs: [--max-model-len=32768]
  resources:
    requests: {cpu: 2, memory: 4Gi}
    limits: {cpu: 4, memory: 16Gi}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
