#cloud-config
# Made by `windlass cloud-init`. It holds an enrolment token, so keep it private until that expires.
runcmd:
  - [systemctl, daemon-reload]
  - [systemctl, enable, --now, --no-block, windlass-agent.socket, windlass-agent.service]
