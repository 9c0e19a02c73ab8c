# The board's side of yolov7sd. `docker/jetson.sh image` builds it, choosing the base for you:
#
#   JetPack 4.6.1+   the default
#   JetPack 5.1      --build-arg BASE_IMAGE=nvcr.io/nvidia/l4t-jetpack:r35.4.1
#   JetPack 6.1+     --build-arg BASE_IMAGE=nvcr.io/nvidia/l4t-jetpack:r36.4.0
#
# JetPack 4 mounts the host's CUDA and TensorRT when the container starts; later bases contain them.
# Written for the classic builder of JetPack 4's Docker as well as for BuildKit.
ARG BASE_IMAGE=nvcr.io/nvidia/l4t-base:r32.7.1

FROM ${BASE_IMAGE} AS system

ARG DEBIAN_FRONTEND=noninteractive
# "void" keeps the host's read-only mounts out of apt's way where nvidia is Docker's default runtime.
ENV NVIDIA_VISIBLE_DEVICES=void \
    LANG=C.UTF-8 \
    LC_ALL=C.UTF-8

# nvcc needs g++ at run time too: kernels are compiled for the board on first use.
# Ubuntu's archive keeps only the newest build of a package, so the release is the pin.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates \
        fonts-dejavu-core \
        fonts-wqy-microhei \
        g++ \
        gir1.2-gst-plugins-base-1.0 \
        gir1.2-gstreamer-1.0 \
        gstreamer1.0-libav \
        gstreamer1.0-plugins-bad \
        gstreamer1.0-plugins-base \
        gstreamer1.0-plugins-good \
        gstreamer1.0-plugins-ugly \
        gstreamer1.0-tools \
        libglvnd0 \
        libgomp1 \
        libgtk2.0-0 \
        libtbb2 \
        python3-gi \
        python3-venv \
    && rm -rf /var/lib/apt/lists/*

# JetPack's own OpenCV, which has GStreamer. Only JetPack 4's base lacks it and NVIDIA's package source.
ADD https://repo.download.nvidia.com/jetson/jetson-ota-public.asc /etc/apt/trusted.gpg.d/jetson-ota-public.asc
# hadolint ignore=DL3008
RUN chmod 644 /etc/apt/trusted.gpg.d/jetson-ota-public.asc \
    && if grep -q bionic /etc/os-release; then \
        echo "deb https://repo.download.nvidia.com/jetson/common r32.7 main" > /etc/apt/sources.list.d/jetson.list; \
    fi \
    && apt-get update \
    && apt-get install -y --no-install-recommends libopencv-python \
    && rm -rf /var/lib/apt/lists/*


FROM system AS environment

ARG DEBIAN_FRONTEND=noninteractive
# PyCUDA compiles against CUDA's headers and stub libraries, so the build needs no GPU. If JetPack 4's
# base is short of one, the toolkit supplies it; either way this stage is thrown away.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-dev \
    && if grep -q bionic /etc/os-release && ! ls \
        /usr/local/cuda/include/cuda.h \
        /usr/local/cuda/include/cudaProfiler.h \
        /usr/local/cuda/include/curand.h \
        /usr/local/cuda/lib64/stubs/libcuda.so \
        /usr/local/cuda/lib64/stubs/libcurand.so \
        /usr/local/cuda/bin/nvcc; then \
        apt-get install -y --no-install-recommends cuda-toolkit-10-2; \
    fi \
    && rm -rf /var/lib/apt/lists/*

COPY docker/make-venv.sh /build/
COPY docker/requirements /build/requirements
RUN bash /build/make-venv.sh /app/venv


FROM system

COPY --from=environment /app/venv /app/venv
COPY docker/yolov7sd docker/healthcheck /app/bin/
COPY yolov7sd.py /app/
COPY edge /app/edge
WORKDIR /app

# Loaded late, as GStreamer's plugins would, these two libraries fail with "cannot allocate memory in
# static TLS block".
ENV PATH=/app/bin:/app/venv/bin:/usr/local/cuda/bin:${PATH} \
    PYTHONPATH=/app \
    PYTHONUNBUFFERED=1 \
    LD_PRELOAD=/usr/lib/aarch64-linux-gnu/libgomp.so.1:/usr/lib/aarch64-linux-gnu/libGLdispatch.so.0

# A missing library should fail the build, not the first run.
RUN chmod 755 bin/yolov7sd bin/healthcheck \
    && mkdir -p /cache /run/yolov7sd \
    && python3 -m compileall -q edge \
    && python3 -c "import gi; gi.require_version('GstApp', '1.0'); gi.require_version('GstVideo', '1.0')" \
    && python3 -c "import cv2, re; assert re.search('GStreamer: +YES', cv2.getBuildInformation())" \
    && python3 -c "import edge.detector, onnxruntime, pycuda" \
    && yolov7sd --version

ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=all \
    HOME=/cache \
    XDG_CACHE_HOME=/cache

# Failures don't count until the first frame, or until the start period is over: a large model's first
# engine build is slow on a Nano, and stopping it would only start it again.
HEALTHCHECK --interval=10s --timeout=10s --retries=3 --start-period=60m \
    CMD ["/app/bin/healthcheck", "/run/yolov7sd/heartbeat"]

ENTRYPOINT []
CMD ["python3", "/app/edge/run_camera.py", "--heartbeat", "/run/yolov7sd/heartbeat"]
