# Alert rules for Prometheus. They expect the heads in a job called nightgrid.
groups:
  - name: nightgrid
    rules:
      - alert: NightgridHeadDown
        expr: up{job="nightgrid"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Start it, and read its log. Rooms still come back on time.
      - alert: NightgridNoLeader
        expr: max by (job) (nightgrid_head_leading) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No head leads, so no job starts
          description: Start the other heads. `nightgrid head list` shows them.
      - alert: NightgridLeadKeepsChanging
        expr: changes(nightgrid_head_leader_change_timestamp_seconds[30m]) > 4
        labels: {severity: warning}
        annotations:
          summary: The lead keeps changing at {{ $labels.instance }}
          description: Check the network between the heads, and their disks.
      - alert: NightgridRoomNotGivenBack
        expr: nightgrid_room_late_nodes > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.room }} is wanted for a class, and some of its PCs are still in the grid"
          description: Find them in `nightgrid nodes`, and press a key on each, or reset it.
      - alert: NightgridProblem
        expr: sum by (job, code) (nightgrid_findings{severity="problem"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The head reports {{ $labels.code }}
          description: "`nightgrid doctor` gives the cause and the next step."
      - alert: NightgridPCsDoNotWake
        expr: nightgrid_findings{code="never-woke"} > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Some PCs did not wake
          description: "`nightgrid rooms` names them. Check their power, and Wake-on-LAN in their firmware."
      - alert: NightgridNodesLost
        expr: nightgrid_nodes{state="lost"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Nodes that fell silent: {{ $value }}"
          description: Find them in `nightgrid nodes`, and read `nightgrid node log NAME`.
      - alert: NightgridRoomHot
        expr: nightgrid_room_hottest_celsius > 90
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A CPU in {{ $labels.room }} is at {{ $value | printf "%.0f" }} °C
          description: Check the room's air and the fans, or run `nightgrid room set {{ $labels.room }} off`.
      - alert: NightgridJobWaitsLong
        expr: nightgrid_queue_longest_wait_seconds > 7 * 86400
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A job has waited for more than a week
          description: Find it in `nightgrid jobs`, and run `nightgrid why ID`.
      - alert: NightgridDiskFilling
        expr: nightgrid_state_free_bytes < 2^31
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has less than 2 GiB free for its state"
          description: Remove images and old logs, or enlarge the disk.
