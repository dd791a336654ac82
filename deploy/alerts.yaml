# Prometheus alert rules; see docs/monitoring.md. They expect the admin listeners to be scraped as
# the job `corelane`, and `corelane doctor --format prometheus` to be written to corelane.prom.
groups:
  - name: corelane-server
    rules:
      - alert: CorelaneDown
        expr: up{job="corelane"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The admin listener does not answer.
      - alert: CorelaneWorkerStalled
        expr: corelane_loop_stalled_seconds > 5
        labels: {severity: critical}
        annotations:
          summary: A worker's loop has stopped, probably in a handler that blocks.
      - alert: CorelaneWorkerSaturated
        expr: rate(corelane_loop_busy_seconds_total[5m]) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A worker uses over 90% of its CPU. Busy polling counts too.
      - alert: CorelaneShedding
        expr: sum without (worker, reason) (rate(corelane_refusals_total{reason="overload"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Requests keep being shed because they have waited too long. See docs/overload.md.
      - alert: CorelaneServerErrors
        expr: >-
          sum without (worker, class) (rate(corelane_replies_total{class="5xx"}[5m]))
          / sum without (worker) (rate(corelane_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of the replies are 5xx.
      - alert: CorelanePanics
        expr: sum without (worker) (increase(corelane_panics_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A handler has panicked. The server's log has the message.
      - alert: CorelaneConnectionLimit
        expr: sum without (worker) (increase(corelane_connection_limit_reached_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker has reached CORELANE_MAX_CONNECTIONS.
      - alert: CorelaneMemoryBound
        expr: sum without (worker) (increase(corelane_connections_shed_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The server has closed connections at CORELANE_MAX_MEMORY.
      - alert: CorelaneDatagramsDropped
        expr: sum without (worker) (rate(corelane_udp_dropped_total[2m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: HTTP/3 keeps losing packets to full receive buffers. `corelane doctor` gives the cure.
      - alert: CorelaneRestarting
        expr: changes(corelane_start_time_seconds[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: The server has started more than three times in 15 minutes.
      - alert: CorelaneCertificateExpiring
        expr: corelane_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A certificate expires within 14 days. If its file is new, the log says why it is not served.

  - name: corelane-host
    rules:
      - alert: CorelaneTuningDrift
        expr: corelane_tune_drifted_settings > 0 unless corelane_tune_paused == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The timer has not restored the tuning. Run `corelane tune check`.
      - alert: CorelaneTuningErrors
        expr: corelane_tune_errors > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A saved NIC is missing, or a setting cannot be read. Run `corelane tune check`.
      - alert: CorelaneTuningPaused
        expr: corelane_tune_paused == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: Tuning has been paused for a day. Run `corelane tune resume`.
      - alert: CorelaneAllowanceExceeded
        expr: rate(corelane_nic_allowance_exceeded_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: EC2 keeps queueing or dropping packets. `corelane doctor` gives the cure.
      - alert: CorelanePacketsDropped
        # A few are normal: a frame of a protocol that nobody handles counts too.
        expr: rate(corelane_nic_dropped_total[5m]) > 10 or rate(corelane_softnet_dropped_total[5m]) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The host drops over ten packets a second. Run `corelane doctor --watch`.
      - alert: CorelaneListenOverflows
        expr: rate(corelane_listen_overflows_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Connections keep finding a listener's queue full.
      - alert: CorelaneNicReset
        expr: increase(corelane_nic_resets_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The driver has reset a NIC. The kernel's log has the cause.
      - alert: CorelaneDoctorStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?corelane.prom"} > 600
        labels: {severity: warning}
        annotations:
          summary: The host's metrics are over ten minutes old, so its other alerts cannot fire.
