rule_files: [../../monitoring/alerts.yml]
tests:
  - name: a well site raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="nightgrid", instance="a"}', values: 1x90}
      - {series: 'nightgrid_head_leading{job="nightgrid", instance="a"}', values: 1x44 0x45}
      - {series: 'nightgrid_head_leading{job="nightgrid", instance="b"}', values: 0x44 1x45}
      - {series: 'nightgrid_head_leader_change_timestamp_seconds{instance="a"}', values: 1x69 2 3x19}
      - {series: 'nightgrid_room_late_nodes{room="lab"}', values: 0x88 30 30}
      - {series: 'nightgrid_findings{code="no-watchdog", severity="warning"}', values: 3x90}
      - {series: 'nightgrid_nodes{state="off"}', values: 30x90}
      - {series: 'nightgrid_room_hottest_celsius{room="lab"}', values: 80x90}
      - {series: nightgrid_queue_longest_wait_seconds, values: 86400x90}
      - {series: nightgrid_state_free_bytes, values: 9000000000x90}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 90m, exp_samples: []}
  - name: each trouble raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="nightgrid", instance="a"}', values: 0x90}
      - {series: 'nightgrid_head_leading{job="nightgrid", instance="b"}', values: 0x90}
      - {series: 'nightgrid_head_leader_change_timestamp_seconds{instance="a"}', values: 1+1x90}
      - {series: 'nightgrid_room_late_nodes{room="lab"}', values: 1x90}
      - {series: 'nightgrid_findings{code="head-away", severity="problem"}', values: 1x90}
      - {series: 'nightgrid_findings{code="never-woke", severity="warning"}', values: 1x90}
      - {series: 'nightgrid_nodes{state="lost"}', values: 1x90}
      - {series: 'nightgrid_room_hottest_celsius{room="lab"}', values: 95x90}
      - {series: nightgrid_queue_longest_wait_seconds, values: 700000x90}
      - {series: nightgrid_state_free_bytes, values: 1000000000x90}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 90m
        exp_samples: [{labels: '{}', value: 10}]
