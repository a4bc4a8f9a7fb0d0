# A shared server. Only the broker sees the engine's socket. See docs/containers.md.
x-both: &both
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges]

x-variables: &variables
  MUTIRAO_HOME: /var/lib/mutirao
  MUTIRAO_BROKER: /run/mutirao/broker.sock
  MUTIRAO_BROKER_TOKEN: ${MUTIRAO_BROKER_TOKEN:?Set it to 16 or more random characters}

services:
  server:
    <<: *both
    build: {context: ., target: server}
    command: [up, --no-browser, --host, 0.0.0.0, --preview-port, "7332", --url, "${MUTIRAO_URL:-http://localhost:7331}"]
    environment: *variables
    env_file: .env
    ports: ["127.0.0.1:7331:7331", "127.0.0.1:7332:7332"]
    volumes:
      - /var/lib/mutirao:/var/lib/mutirao  # the engine mounts trees by this path, so it must be the host's too
      - link:/run/mutirao
    depends_on: [broker]

  broker:
    <<: *both
    build: {context: ., target: broker}
    command: [broker]
    environment: *variables
    network_mode: none
    group_add: ["${DOCKER_GID:?Set it to the group of /var/run/docker.sock}"]
    volumes:
      - /var/lib/mutirao:/var/lib/mutirao
      - link:/run/mutirao
      - /var/run/docker.sock:/var/run/docker.sock

volumes:
  link:
