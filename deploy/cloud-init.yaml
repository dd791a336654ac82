#cloud-config
# User data for Debian or Ubuntu: installs the package, tunes the host and starts the server.
# Put in your own URL of the package from deploy/package/build.sh. For Amazon Linux 2023, fetch the
# .rpm to /run/corelane.rpm instead, and install it with `dnf install -y`.
package_update: true
write_files:
  - path: /etc/corelane/tune.toml
    content: |
      profile = "safe"
runcmd:
  - set -e
  - curl -fsSL --retry 5 -o /run/corelane.deb https://example.com/corelane.deb
  - apt-get -o DPkg::Lock::Timeout=600 install -y /run/corelane.deb
  # For a load balancer's health check. Let only the balancer and your monitoring reach the port.
  - echo CORELANE_ADMIN=0.0.0.0:9090 >>/etc/corelane/corelane.env
  - echo CORELANE_SHUTDOWN_DELAY=20s >>/etc/corelane/corelane.env
  - corelane tune apply
  - systemctl enable --now corelane-tune.service corelane-tune.timer corelane.service
