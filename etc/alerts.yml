# Prometheus alert rules for greenpool. They expect a scrape job named greenpool; see docs/monitoring.md.

groups:
  - name: greenpool-outages
    rules:
      - alert: GreenpoolDown
        expr: up{job="greenpool"} == 0 or greenpool_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not serve clients"
          description: "Its /health route says why. If that does not answer either, look at the log."

      - alert: GreenpoolNoPrimary
        expr: greenpool_has_primary == 0 or on (instance) (greenpool_node_primary > greenpool_node_up)
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no primary that answers"
          description: "Writes wait, and fail after failover_wait_timeout. `greenpool status` says why."

      - alert: GreenpoolClusterDown
        expr: greenpool_cluster_up == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use the cluster {{ $labels.cluster }}"
          description: "Its clients wait, unless their entry has another host. `greenpool status` says why."

      - alert: GreenpoolNoQuorum
        expr: greenpool_watchdog_quorum == 0 or on (instance) greenpool_watchdog_up == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The watchdog of {{ $labels.instance }} has no quorum"
          description: "This member cannot fail over or hold the virtual IP. Bring the other members back."

      - alert: GreenpoolWaitsTimeOut
        expr: increase(greenpool_wait_timeouts_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Statements on {{ $labels.database }} failed for want of a server connection"
          description: "SHOW ACTIVITY and `greenpool top` name the clients that hold the connections."

  - name: greenpool-warnings
    rules:
      - alert: GreenpoolPrimaryChanged
        expr: increase(greenpool_primary_changes_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a new primary"
          description: "The old one stays out until `greenpool rejoin` has made it a standby."

      - alert: GreenpoolNodeDown
        expr: greenpool_node_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} is detached or does not answer"
          description: "`greenpool status` says why. If it does not return once it is mended, run `greenpool attach {{ $labels.node }}`."

      - alert: GreenpoolStandbyLags
        expr: (greenpool_node_lagging == 1 or greenpool_node_lag_seconds > 60) and greenpool_node_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} is behind the primary"
          description: "Its reads fall to the other nodes, and a failover to it would take longer or lose commits."

      - alert: GreenpoolNoSynchronousStandby
        expr: greenpool_lacks_synchronous_standby == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no synchronous standby"
          description: "If the primary is lost now, no failover is automatic. `greenpool status` says why."

      - alert: GreenpoolSlotsAtRisk
        expr: greenpool_slots_at_risk > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A failover would lose replication slots"
          description: "`greenpool status` on {{ $labels.instance }} names them, and says why."

      - alert: GreenpoolMemberLost
        expr: greenpool_watchdog_members_alive < greenpool_watchdog_members
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is out of touch with a watchdog member"
          description: "The loss of another may cost the quorum."

      - alert: GreenpoolClientsWait
        expr: greenpool_pool_longest_wait_seconds > 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Clients of {{ $labels.database }} ({{ $labels.user }}) wait for connections"
          description: "The status page gives each one's reason."

      - alert: GreenpoolMuchWaiting
        expr: rate(greenpool_wait_seconds_total[5m]) > 1 and rate(greenpool_wait_seconds_total[5m]) > 0.5 * rate(greenpool_transaction_seconds_total[5m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Transactions on {{ $labels.database }} spend most of their time waiting for a connection"
          description: "SHOW STATEMENTS names what uses the pool most. Make that quicker, or enlarge the pool."

      - alert: GreenpoolLongTransactions
        expr: histogram_quantile(0.99, rate(greenpool_transaction_duration_seconds_bucket[10m])) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One transaction in a hundred on {{ $labels.database }} takes over a minute"
          description: "Each keeps a server connection for that long. SHOW ACTIVITY lists the oldest first."

      - alert: GreenpoolClassRefused
        expr: rate(greenpool_class_refused_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses statements of the class {{ $labels.class }}"
          description: "The class is over its rate, or the pool is overloaded. SHOW CLASSES has the figures."

      - alert: GreenpoolListenerFallsBehind
        expr: greenpool_listen_longest_queue_bytes > 1e6
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A client of {{ $labels.database }} does not take its notifications"
          description: "Its queue may grow only up to listen_queue_size. SHOW LISTENERS names the channel."

      - alert: GreenpoolWorkerSilent
        expr: greenpool_workers_answering == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A worker of {{ $labels.instance }} does not answer"
          description: "Its clients may hang, and the pools' figures are old. Look at the log."

      - alert: GreenpoolPaused
        expr: greenpool_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A database of {{ $labels.instance }} is still paused"
          description: "Its clients wait. Run `greenpool resume` when the work is done."

      - alert: GreenpoolNearClientLimit
        expr: greenpool_clients / greenpool_clients_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of its limit on clients"
          description: "Raise max_client_conn, or num_init_children in session mode."

      - alert: GreenpoolWorkersBusy
        expr: avg by (instance) (greenpool_worker_cpu_ratio) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The workers of {{ $labels.instance }} are out of CPU"
          description: "Raise worker_processes and run `greenpool restart --online`, or add a proxy."
