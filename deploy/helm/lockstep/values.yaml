# docs/deployment.md explains these. The defaults run on a cluster without GPUs or extra CRDs.

model:
  # A Hugging Face name: OWNER/NAME[:GGUF_TAG][@REVISION]. Pin the revision, so that replicas agree.
  name: HuggingFaceTB/SmolLM2-360M-Instruct
  # What clients call it. By default its name.
  servedName: ""
  # In place of the hub: a volume's source, such as {persistentVolumeClaim: {claimName: models}}, and
  # the model's folder in it.
  volume: {}
  path: ""
  # A Secret whose key `token` is for a gated or private model.
  hubTokenSecretName: ""
  hubEndpoint: ""
  # Keeps the downloads.
  cache:
    # If false, each new pod downloads the model again.
    persistent: true
    existingClaim: ""
    storageClassName: ""
    # Several replicas need ReadWriteMany.
    accessMode: ReadWriteOnce
    size: 10Gi

compute:
  # With cuda, a pod gets one GPU, and fails without it.
  device: cpu
  gpuResourceName: nvidia.com/gpu
  runtimeClassName: ""
  # The longest that a download and a load may take.
  startupSeconds: 1800
  # Without a token, the HTTP API answers only to these names, if there are any, and to IP addresses.
  allowHosts: []
  # Sites whose pages may call the HTTP API, such as https://app.example.
  allowOrigins: []
  service:
    type: ClusterIP
    annotations: {}
  image:
    # scripts/images builds and pushes it, and prints these two.
    repository: lockstep-compute
    tag: ""  # The chart's appVersion.
    pullPolicy: IfNotPresent
  replicas: 1
  resources:
    # It starts a thread for each CPU of the limit, and sizes its KV cache by the memory's.
    # Before autoscaling by CPU, ask for as many CPUs as the limit: a busy pod uses them all.
    requests: {cpu: 1, memory: 2Gi}
    limits: {cpu: 2, memory: 4Gi}
  # More flags, such as ["--max-batch", "64"].
  extraArgs: []
  extraEnv: []
  tls:
    # A Secret with tls.crt, tls.key and ca.crt. The certificate names its Services' full hosts.
    secretName: ""
    # Turns on mutual TLS: a Secret of the same form, with which `helm test` connects.
    clientSecretName: ""
  # A Secret whose key `token` holds the bearer tokens, one on each line.
  tokenSecretName: ""
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 4
    # Waiting requests for each pod. It needs an adapter that serves lockstep_num_requests_waiting
    # as a custom metric; with 0, the next value counts instead.
    targetWaitingRequests: 0
    targetCpuPercent: 80
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

grammar:
  # Runs it in each compute pod. Only its image, resources, extraArgs and extraEnv then count.
  sidecar: false
  image:
    # scripts/images builds and pushes it, and prints these two.
    repository: lockstep-grammar
    tag: ""  # The chart's appVersion.
    pullPolicy: IfNotPresent
  replicas: 1
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
  # More flags, such as ["--max-sessions", "50000"].
  extraArgs: []
  extraEnv: []
  tls:
    # A Secret with tls.crt, tls.key and ca.crt. The certificate names its Services' full hosts.
    secretName: ""
    # Turns on mutual TLS: a Secret of the same form, with which the compute service connects.
    clientSecretName: ""
  # A Secret whose key `token` holds the bearer tokens, one on each line.
  tokenSecretName: ""
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 4
    targetCpuPercent: 80
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

# A pod that is stopped goes on taking requests for the delay, until no Service lists it, and then
# finishes what it has. Its grace period is longer than both.
drain:
  delaySeconds: 5
  seconds: 60
# Then gRPC clients connect anew, which spreads them over the replicas.
maxConnectionSeconds: 300
# "[::]" on a cluster with IPv6 alone.
listenHost: 0.0.0.0
logJson: true
imagePullSecrets: []
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# Most controllers need an annotation for a gRPC backend, so each API has an Ingress of its own.
ingress:
  http:
    enabled: false
    className: ""
    host: ""
    tlsSecretName: ""
    annotations: {}
  grpc:
    enabled: false
    className: ""
    host: ""
    tlsSecretName: ""
    annotations: {}

networkPolicy:
  # Only compute pods reach the grammar service.
  enabled: true
  # Each is a list of NetworkPolicy peers. Who may call the APIs, and who may scrape: anyone if empty.
  clients: []
  scrapers: []
  # Who else may use the grammar service, such as another engine.
  grammarClients: []

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitors: {enabled: false, interval: 15s}
  alerts: {enabled: false}
  # By which Prometheus selects them, such as {release: kube-prometheus-stack}.
  labels: {}
  # ConfigMaps, with the label that Grafana's sidecar looks for.
  dashboards:
    enabled: false
    labels: {grafana_dashboard: "1"}
