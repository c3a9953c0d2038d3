# Lockstep's three images, as the targets grammar, compute and compute-cuda. Build them from the
# repository's root, or with scripts/images.

FROM debian:bookworm-20260824-slim@sha256:88200866dfff7ea7f5cbcb6ec7c8a701889efe6fe859fe64d6990e4b07ea4171 AS base

FROM base AS build
WORKDIR /src
COPY . .
RUN scripts/package

FROM build AS build-cuda
RUN scripts/package --cuda

FROM base AS runtime
RUN useradd --uid 65532 --user-group --no-create-home --home-dir /cache lockstep \
 && install -d -o lockstep -g lockstep /cache
ENV HF_HOME=/cache
WORKDIR /cache

FROM runtime AS runtime-cpu
RUN --mount=type=bind,from=build,source=/src/build/package,target=/package \
    apt-get update && apt-get install -y --no-install-recommends /package/*.deb \
 && rm -rf /var/lib/apt/lists/*
USER 65532:65532

FROM runtime-cpu AS grammar
ENV LOCKSTEP_LISTEN=0.0.0.0:50052
EXPOSE 50052
ENTRYPOINT ["lockstep-grammar"]

# `lockstep serve` is both services. Beside a grammar image, run lockstep-compute in its place.
FROM runtime-cpu AS compute
ENV LOCKSTEP_LISTEN=0.0.0.0:50051 LOCKSTEP_HTTP=0.0.0.0:8000
EXPOSE 50051 8000
ENTRYPOINT ["lockstep"]

# The driver comes from the host, through NVIDIA's container runtime or a mount.
FROM runtime AS compute-cuda
RUN --mount=type=bind,from=build-cuda,source=/src/build/package,target=/package \
    apt-get update && apt-get install -y --no-install-recommends /package/*.deb \
 && rm -rf /var/lib/apt/lists/* \
 && cp /package/libcublasLt.so.13 /usr/local/lib/ && ldconfig
USER 65532:65532
ENV LOCKSTEP_LISTEN=0.0.0.0:50051 LOCKSTEP_HTTP=0.0.0.0:8000 LOCKSTEP_DEVICE=cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
EXPOSE 50051 8000
ENTRYPOINT ["lockstep"]
