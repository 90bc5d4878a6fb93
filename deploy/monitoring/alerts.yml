# Critical: appends are refused, or data is at risk. Warning: the cluster works, with less to spare.
# Test with: promtool test rules alerts_test.yml
groups:
  - name: tapedeck
    rules:
      - alert: TapedeckNoLeader
        expr: max by (job) (up{job=~"tapedeck.*"}) unless on (job) tapedeck_has_leader == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No member of {{ $labels.job }} that answers knows of a leader
          description: Nothing can be appended. Start the members that are down, or mend the network between them.

      - alert: TapedeckRecordingBlocked
        expr: tapedeck_blocked_recordings > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.job }} has blocked recordings: {{ $value }}'
          description: They may have lost messages. "clusterctl status" names the members that they wait for.

      - alert: TapedeckDiskFull
        expr: tapedeck_disk_free_bytes < tapedeck_disk_reserve_bytes or tapedeck_disk_full == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} is below its reserve of disk space or inodes'
          description: It takes no appends. Purge what is not needed, or grow the disk.

      - alert: TapedeckDiskStalled
        expr: tapedeck_disk_stalled_seconds > 5
        labels: {severity: critical}
        annotations:
          summary: A write on {{ $labels.instance }} has hung for {{ $value | humanizeDuration }}
          description: Check its disk, and replace the member if the disk has failed.

      - alert: TapedeckDamageUnrepaired
        expr: tapedeck_damaged_places > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has damage that no peer has repaired'
          description: Start any member that is down, since it may have the good copy. Then run "clusterctl verify".

      - alert: TapedeckNotScraped
        expr: absent(up{job=~"tapedeck.*"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no job whose name starts with "tapedeck"
          description: Without one, no alert can tell that members are down.

      - alert: TapedeckMemberDown
        expr: up{job=~"tapedeck.*"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot be scraped'
          description: Restart or replace it. If it runs, check the credential that Prometheus uses.

      - alert: TapedeckMessagesLost
        expr: max by (job) (tapedeck_unacknowledged_losses) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.job }} has gone on without messages that it had acknowledged'
          description: '"clusterctl status" says which member has set them aside. Then run "clusterctl recover --accept-loss".'

      - alert: TapedeckClockSkew
        expr: abs(tapedeck_clock_skew_seconds) > 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: 'The clock of {{ $labels.instance }} is off by {{ $value | humanizeDuration }}'
          description: The time of the others is used instead. Set the clock before a second one goes wrong.

      - alert: TapedeckReplicationFailing
        expr: sum by (job) (tapedeck_replications{state=~"failed|held_up"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'A replication into {{ $labels.job }} has failed or is held up'
          description: '"clusterctl replication list" says why.'

      - alert: TapedeckStandbySourceGone
        expr: max by (job) (tapedeck_standby_state{state="source_gone"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'The standby {{ $labels.job }} gets no answer from its source'
          description: Mend the link. If the source's site is lost, run "clusterctl standby promote --force".

      - alert: TapedeckStandbyHeldUp
        expr: max by (job) (tapedeck_standby_state{state="held_up"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'There is something that the standby {{ $labels.job }} cannot copy'
          description: '"clusterctl standby status" says what.'

      - alert: TapedeckStandbyLagging
        expr: |
          max by (job) (tapedeck_standby_lag_seconds) > 10
          unless on (job) tapedeck_standby_state{state=~"held_up|source_gone"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The standby {{ $labels.job }} is {{ $value | humanizeDuration }} behind its source'
          description: The loss of the source would cost that much. Check the link, and the standby's disks.

      - alert: TapedeckStandbySilent
        expr: max by (job) (tapedeck_standbys{state="silent"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.job }} does not hear from one of its standbys'
          description: Retention waits for it. Start it, or run "clusterctl standby forget" if it is gone for good.

      - alert: TapedeckSwitchStuck
        expr: max by (job) (tapedeck_site_switching) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'A planned switch of {{ $labels.job }} has not finished'
          description: Perhaps neither site takes writes. Run "clusterctl standby status" on both.

      - alert: TapedeckSiteFenced
        expr: max by (job) (tapedeck_site_role{role="fenced"}) == 1 unless on (job) tapedeck_site_switching == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.job }} has given way to another site, and does not copy it'
          description: Make it a standby with "clusterctl standby start".

      - alert: TapedeckFormerSourceUntold
        expr: max by (job) (tapedeck_site_former_source_untold) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The former source of {{ $labels.job }} has not heard of the promotion, and may take writes'
          description: Keep clients from it. If it is gone for good, run "clusterctl standby forget".

      # Raise the threshold if backup_every is more than five minutes.
      - alert: TapedeckBackupOld
        expr: max by (job) (tapedeck_backup_age_seconds) > 900
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'The last backup of {{ $labels.job }} is {{ $value | humanizeDuration }} old'
          description: Recording goes on, but retention waits and disks fill. "clusterctl status" says why.

      - alert: TapedeckColdStoreUnusable
        expr: tapedeck_cold_store_usable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot use the cold store of its cluster'
          description: '"clusterctl status" says why.'

      - alert: TapedeckColdObjectsLost
        expr: max by (job) (tapedeck_cold_lost_objects) > 0
        labels: {severity: critical}
        annotations:
          summary: 'The cold store of {{ $labels.job }} has lost objects whose messages no member has'
          description: Put them back from a copy or an earlier version. "clusterctl backup verify" names them.

      - alert: TapedeckConsumerLagging
        # The maximum keeps one alert through a change of leader.
        expr: max by (job, channel, stream, consumer) (tapedeck_consumer_lag_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The consumer {{ $labels.consumer }} of {{ $labels.channel }} is {{ $value | humanizeDuration }} behind'
          description: '"clusterctl consumers" says whether it is running. Delete one that is no longer needed.'

      - alert: TapedeckConsumerAtRisk
        expr: sum by (job) (tapedeck_consumers_at_risk) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: 'Retention will soon overtake a consumer of {{ $labels.job }}'
          description: '"clusterctl status" names it. Let it catch up, or run "clusterctl consumer hold".'

      - alert: TapedeckConsumerStuck
        expr: sum by (job) (tapedeck_consumers{state=~"overtaken|cut"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: 'A consumer of {{ $labels.job }} cannot go on from its cursor'
          description: '"clusterctl status" says what it has missed. Then move it with "clusterctl consumer set".'

      - alert: TapedeckMemberInTrouble
        expr: tapedeck_troubles > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: 'Something keeps failing on {{ $labels.instance }}, such as a reload of its tokens'
          description: '"clusterctl status" says what.'

      - alert: TapedeckMemberSuspect
        expr: tapedeck_suspect == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} may have lost messages that it acknowledged'
          description: It is trusted again once it has caught up. Until then, do not restart the others.

      - alert: TapedeckMemberNotReady
        expr: tapedeck_ready == 0 unless tapedeck_suspect == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} runs but is not live'
          description: Its /readyz says why, and "clusterctl status" shows how far it has caught up.

      - alert: TapedeckFollowerLagging
        expr: tapedeck_peer_lag_messages > 100000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.peer }} is {{ $value | humanize }} messages behind'
          description: A failover would have to wait for it. Check its disk, its network and catch_up_rate.

      - alert: TapedeckMemberBehind
        expr: tapedeck_behind_seconds > 1 and tapedeck_has_leader == 1 unless tapedeck_catching_up == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is {{ $value | humanizeDuration }} behind the other members'
          description: It is not live. Check its network, the MTU and its disk.

      - alert: TapedeckDiskSlow
        expr: max_over_time(tapedeck_disk_slow[2m]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The disk of {{ $labels.instance }} keeps stalling, or is much slower than the others
          description: It does not lead or count as live meanwhile. Check the disk.

      - alert: TapedeckPortUnreachable
        expr: tapedeck_one_way_peers > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} gets calls from a member that it cannot reach'
          description: '"clusterctl status" names that member. Check the firewall in front of its port.'

      - alert: TapedeckPacketLoss
        expr: increase(tapedeck_peer_resends_total[5m]) > 20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Packets between {{ $labels.instance }} and {{ $labels.peer }} keep getting lost
          description: Commits that need that member pause. Check the network between them.

      - alert: TapedeckDeadConnections
        expr: increase(tapedeck_peer_dead_connections_total[15m]) > 2.5
        labels: {severity: warning}
        annotations:
          summary: Connections from {{ $labels.instance }} to {{ $labels.peer }} keep dying in silence
          description: Check the timeout and the table of any firewall or NAT between them.

      - alert: TapedeckOutOfDescriptors
        expr: increase(tapedeck_descriptor_shortages_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is short of open files, and turns clients away'
          description: Raise its limit on open files, or find the client that holds the connections.

      - alert: TapedeckLeaderDeposed
        expr: increase(tapedeck_depositions_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has stood for election against a sick leader'
          description: Its log names that leader, and what was wrong with it.

      - alert: TapedeckProducersSlowed
        expr: tapedeck_producer_pace_bytes_per_second > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} slows its producers so that a member can catch up'
          description: The cluster has no voter to spare until then. "clusterctl status" gives the time left.

      - alert: TapedeckFrequentElections
        expr: max by (job) (tapedeck_elections_total) - max by (job) (tapedeck_elections_total offset 15m) > 5
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.job }} has had {{ $value }} elections in 15 minutes'
          description: Look for a member that restarts or is short of CPU, and for a slow network.

      - alert: TapedeckSlowCommits
        expr: histogram_quantile(0.99, sum by (job, le) (rate(tapedeck_commit_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The slowest 1% of commits in {{ $labels.job }} take over {{ $value | humanizeDuration }}
          description: Compare the members' sync times and lag to find the slow one.

      - alert: TapedeckDiskFilling
        expr: |
          tapedeck_disk_free_bytes < 0.4 * tapedeck_disk_size_bytes
          and predict_linear(tapedeck_disk_free_bytes[1h], 6 * 3600) < tapedeck_disk_reserve_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} will reach its disk reserve within six hours'
          description: Purge what is not needed, set retention limits, or grow the disk.

      - alert: TapedeckDamageRepaired
        expr: increase(tapedeck_repairs_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has repaired damage from a peer'
          description: Nothing was lost, but its disk may be failing.

      - alert: TapedeckMembershipChangeStuck
        expr: max by (job) (tapedeck_membership_changing) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A membership change in {{ $labels.job }} has run for an hour
          description: '"clusterctl status" says what it waits for.'

      - alert: TapedeckReplaysNearLimit
        expr: tapedeck_replays > 0.9 * tapedeck_replays_limit
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is close to refusing readers'
          description: Close idle readers, or raise max_replays.

      - alert: TapedeckCertificateExpiring
        expr: tapedeck_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.instance }} expires within two weeks
          description: Run "clusterctl certs renew" and copy the new file over. No restart is needed.
