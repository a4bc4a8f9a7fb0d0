FROM python:3.15-slim AS server
RUN apt-get update && apt-get install -y --no-install-recommends git openssh-client && rm -rf /var/lib/apt/lists/*
COPY . /source
RUN pip install --no-cache-dir --constraint /source/requirements.txt '/source[mcp,notifications,postgres,telemetry]' && rm -rf /source
RUN useradd --create-home --uid 7331 mutirao && install -d -o mutirao -m 700 /run/mutirao
USER mutirao
ENTRYPOINT ["mutirao"]

FROM server AS broker
COPY --from=docker:27-cli /usr/local/bin/docker /usr/local/bin/
