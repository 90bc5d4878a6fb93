# Each case lists every alert that fires, so it also shows that the others stay quiet. Samples are a minute apart.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a restart is quiet, and a member that stays down is not
    interval: 1m
    input_series:
      - &up {series: 'up{job="tapedeck", instance="n1"}', values: 1x120}
      - &led {series: 'tapedeck_has_leader{job="tapedeck", instance="n1"}', values: 1x120}
      - {series: 'up{job="tapedeck", instance="n2"}', values: 1 0 1 1 0x10}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TapedeckMemberDown"}', value: 1}

  - name: a cluster whose members are all down has no leader
    interval: 1m
    input_series:
      - {series: 'up{job="tapedeck", instance="n1"}', values: 0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="TapedeckMemberDown"}', value: 1}
          - {labels: '{alertname="TapedeckNoLeader"}', value: 1}

  - name: a survivor without a majority has no leader
    interval: 1m
    input_series:
      - {series: 'up{job="tapedeck", instance="n1"}', values: 1x10}
      - {series: 'tapedeck_has_leader{job="tapedeck", instance="n1"}', values: 1 1 0x8}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="TapedeckNoLeader"}', value: 1}

  - name: a job under another name
    interval: 1m
    input_series:
      - {series: 'up{job="archive", instance="n1"}', values: 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TapedeckNotScraped"}', value: 1}

  - name: a power loss
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_blocked_recordings{job="tapedeck", instance="n1"}', values: 0 1x20}
      - {series: 'tapedeck_suspect{job="tapedeck", instance="n1"}', values: 0 1x20}
      - {series: 'tapedeck_ready{job="tapedeck", instance="n1"}', values: 1 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="TapedeckRecordingBlocked"}', value: 1}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TapedeckMemberSuspect"}', value: 1}
          - {labels: '{alertname="TapedeckRecordingBlocked"}', value: 1}

  - name: a catch-up that does not end
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_ready{job="tapedeck", instance="n1"}', values: 0x70}
      - {series: 'tapedeck_suspect{job="tapedeck", instance="n1"}', values: 0x70}
      - {series: 'tapedeck_membership_changing{job="tapedeck", instance="n1"}', values: 1x70}
      - {series: 'tapedeck_peer_lag_messages{job="tapedeck", instance="n1", peer="n2"}', values: 200000x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="TapedeckFollowerLagging"}', value: 1}
          - {labels: '{alertname="TapedeckMemberNotReady"}', value: 1}
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="TapedeckFollowerLagging"}', value: 1}
          - {labels: '{alertname="TapedeckMemberNotReady"}', value: 1}
          - {labels: '{alertname="TapedeckMembershipChangeStuck"}', value: 1}

  - name: a disk that fills
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_disk_size_bytes{job="tapedeck", instance="n1"}', values: 1000x120}
      - {series: 'tapedeck_disk_reserve_bytes{job="tapedeck", instance="n1"}', values: 100x120}
      - {series: 'tapedeck_disk_free_bytes{job="tapedeck", instance="n1"}', values: 600-5x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: []
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="TapedeckDiskFilling"}', value: 1}
      - expr: *firing
        eval_time: 105m
        exp_samples:
          - {labels: '{alertname="TapedeckDiskFilling"}', value: 1}
          - {labels: '{alertname="TapedeckDiskFull"}', value: 1}

  - name: a disk that retention keeps level
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_disk_size_bytes{job="tapedeck", instance="n1"}', values: 1000x120}
      - {series: 'tapedeck_disk_reserve_bytes{job="tapedeck", instance="n1"}', values: 100x120}
      - {series: 'tapedeck_disk_free_bytes{job="tapedeck", instance="n1"}', values: 200x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 90m
        exp_samples: []

  - name: a disk that hangs
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_disk_stalled_seconds{job="tapedeck", instance="n1"}', values: 0 0.3 60}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="TapedeckDiskStalled"}', value: 1}
    alert_rule_test:
      - alertname: TapedeckDiskStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: tapedeck, instance: n1}
            exp_annotations:
              summary: A write on n1 has hung for 1m 0s
              description: Check its disk, and replace the member if the disk has failed.

  - name: damage that waits for a peer
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_damaged_places{job="tapedeck", instance="n1"}', values: 1x9 0x80}
      - {series: 'tapedeck_repairs_total{job="tapedeck", instance="n1"}', values: 0x9 1x80}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TapedeckDamageUnrepaired"}', value: 1}
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="TapedeckDamageRepaired"}', value: 1}
      - expr: *firing
        eval_time: 80m
        exp_samples: []

  - name: a rolling restart and a newcomer are quiet, and a flapping leader is not
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_elections_total{job="tapedeck", instance="n1"}', values: 40x15 41 42 43x23 44+1x10}
      - {series: 'tapedeck_elections_total{job="tapedeck", instance="n4"}', values: _x20 0 43x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples: []
      - expr: *firing
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="TapedeckFrequentElections"}', value: 1}

  - name: commits slow down
    interval: 1m
    input_series:
      - *up
      - *led
      - series: tapedeck_commit_duration_seconds_bucket{job="tapedeck", instance="n1", le="0.1"}
        values: 0+100x20 2000x30
      - {series: 'tapedeck_commit_duration_seconds_bucket{job="tapedeck", instance="n1", le="0.25"}', values: 0+100x50}
      - {series: 'tapedeck_commit_duration_seconds_bucket{job="tapedeck", instance="n1", le="+Inf"}', values: 0+100x50}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="TapedeckSlowCommits"}', value: 1}

  - name: readers pile up
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_replays{job="tapedeck", instance="n1"}', values: 200x9 250x10}
      - {series: 'tapedeck_replays_limit{job="tapedeck", instance="n1"}', values: 256x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="TapedeckReplaysNearLimit"}', value: 1}

  - name: a certificate has 14 days and 10 minutes left
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_certificate_expiry_timestamp_seconds{job="tapedeck", instance="n1"}', values: 1210200x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="TapedeckCertificateExpiring"}', value: 1}

  - name: a found loss fires at once, and a clock, a replication or a reload only if it stays wrong
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_unacknowledged_losses{job="tapedeck", instance="n1"}', values: 0x4 1x10}
      - {series: 'tapedeck_clock_skew_seconds{job="tapedeck", instance="n1"}', values: 0.2 5 0 0 0 -3x10}
      - {series: 'tapedeck_replications{job="tapedeck", instance="n1", state="running"}', values: 2x15}
      - {series: 'tapedeck_replications{job="tapedeck", instance="n1", state="held_up"}', values: 0 1 0 0 0 1x10}
      - {series: 'tapedeck_troubles{job="tapedeck", instance="n1"}', values: 0 1 0 0 0 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="TapedeckMessagesLost"}', value: 1}
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="TapedeckMessagesLost"}', value: 1}
          - {labels: '{alertname="TapedeckClockSkew"}', value: 1}
          - {labels: '{alertname="TapedeckReplicationFailing"}', value: 1}
          - {labels: '{alertname="TapedeckMemberInTrouble"}', value: 1}

  - name: a new leader's first look at the backup is quiet, and a store that stays broken is not
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_backup_age_seconds{job="tapedeck", instance="n1"}', values: 30 90000 30 30 1000x10}
      - {series: 'tapedeck_cold_store_usable{job="tapedeck", instance="n1"}', values: 1 0 1 1 0x10}
      - {series: 'tapedeck_cold_lost_objects{job="tapedeck", instance="n1"}', values: 0x4 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="TapedeckBackupOld"}', value: 1}
          - {labels: '{alertname="TapedeckColdStoreUnusable"}', value: 1}
          - {labels: '{alertname="TapedeckColdObjectsLost"}', value: 1}

  - name: a consumer falls behind, is at risk, and is overtaken
    interval: 1m
    input_series:
      - *up
      - *led
      - series: 'tapedeck_consumer_lag_seconds{job="tapedeck", instance="n1", channel="a", stream="1", consumer="k"}'
        values: 0 1000 0 1000x20
      - {series: 'tapedeck_consumers_at_risk{job="tapedeck", instance="n1"}', values: 0x9 1x3 0x9}
      - {series: 'tapedeck_consumers{job="tapedeck", instance="n1", state="idle"}', values: 1x23}
      - {series: 'tapedeck_consumers{job="tapedeck", instance="n1", state="overtaken"}', values: 0x13 1x9}
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples: []
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="TapedeckConsumerLagging"}', value: 1}
          - {labels: '{alertname="TapedeckConsumerAtRisk"}', value: 1}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="TapedeckConsumerLagging"}', value: 1}
          - {labels: '{alertname="TapedeckConsumerStuck"}', value: 1}

  - name: a member that stays behind in time
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_behind_seconds{job="tapedeck", instance="n1"}', values: 0.1 3 0.1 5x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="TapedeckMemberBehind"}', value: 1}

  - name: a disk that is slow again and again
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_disk_slow{job="tapedeck", instance="n1"}', values: 1 0x9 1 0 1 0 1 0 1 0 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="TapedeckDiskSlow"}', value: 1}

  - name: a port that drops what is sent to it
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_one_way_peers{job="tapedeck", instance="n1"}', values: 0 1 0 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="TapedeckPortUnreachable"}', value: 1}

  - name: a path that loses packets
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_peer_resends_total{job="tapedeck", instance="n1", peer="n2"}', values: 0+1x10 30+20x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TapedeckPacketLoss"}', value: 1}

  - name: a firewall that keeps forgetting connections
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_peer_dead_connections_total{job="tapedeck", instance="n1", peer="n2"}', values: 0x15 1x5 2 3 4x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="TapedeckDeadConnections"}', value: 1}

  - name: a member at its limit on open files
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_descriptor_shortages_total{job="tapedeck", instance="n1"}', values: 0x5 80x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="TapedeckOutOfDescriptors"}', value: 1}

  - name: a sick leader that was deposed
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_depositions_total{job="tapedeck", instance="n1"}', values: 0x5 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="TapedeckLeaderDeposed"}', value: 1}

  - name: producers that are slowed for long
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_producer_pace_bytes_per_second{job="tapedeck", instance="n1"}', values: 1000x2 0 1000x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="TapedeckProducersSlowed"}', value: 1}

  - name: a disk with space and no inodes
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_disk_free_bytes{job="tapedeck", instance="n1"}', values: 900x10}
      - {series: 'tapedeck_disk_reserve_bytes{job="tapedeck", instance="n1"}', values: 100x10}
      - {series: 'tapedeck_disk_full{job="tapedeck", instance="n1"}', values: 0 0 1x8}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="TapedeckDiskFull"}', value: 1}

  - name: a standby that lags, is then held up, and then loses its source
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_standby_lag_seconds{job="tapedeck", instance="n1"}', values: 0x3 60x30}
      - {series: 'tapedeck_standby_state{job="tapedeck", instance="n1", state="held_up"}', values: 0x11 1x7 0x10}
      - {series: 'tapedeck_standby_state{job="tapedeck", instance="n1", state="source_gone"}', values: 0x19 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="TapedeckStandbyLagging"}', value: 1}
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="TapedeckStandbyHeldUp"}', value: 1}
      - expr: *firing
        eval_time: 28m
        exp_samples:
          - {labels: '{alertname="TapedeckStandbySourceGone"}', value: 1}

  - name: a source whose standby falls silent
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_standbys{job="tapedeck", instance="n1", state="silent"}', values: 0x3 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TapedeckStandbySilent"}', value: 1}

  - name: a quick switch, a stuck one, and a site that stays fenced
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_site_switching{job="tapedeck", instance="n1"}', values: 0 1 0 0 1x5 0x10}
      - {series: 'tapedeck_site_role{job="tapedeck", instance="n1", role="fenced"}', values: 0 1 0 0 1x16}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="TapedeckSwitchStuck"}', value: 1}
      - expr: *firing
        eval_time: 14m
        exp_samples:
          - {labels: '{alertname="TapedeckSiteFenced"}', value: 1}

  - name: a promoted site that cannot tell its former source
    interval: 1m
    input_series:
      - *up
      - *led
      - {series: 'tapedeck_site_former_source_untold{job="tapedeck", instance="n1"}', values: 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TapedeckFormerSourceUntold"}', value: 1}
