# gpt-oss-20b on one GPU of 24 GB or more. Use it with the values that `scripts/images --cuda` prints.
model:
  name: openai/gpt-oss-20b
  cache:
    size: 30Gi
compute:
  device: cuda
  # The model's whole context would need a larger GPU.
  # The default precision, fp32, gives the same bits on every GPU, but is slow for long prompts and
  # large batches. For those, add --precision=bf16-hopper (H100, H200, B200, RTX 50) or
  # --precision=bf16-ampere (A100, A10, L4, L40S). Both are exact too and halve the KV cache, but
  # each runs on its own family of GPUs alone, and takes a CPU several times as long to verify.
  extraArgs: [--max-model-len=32768]
  resources:
    requests: {cpu: 2, memory: 4Gi}
    limits: {cpu: 4, memory: 16Gi}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
