# Prometheus alert rules, for devices that are scraped under the job name edge-agent.
groups:
  - name: edge-agent
    rules:
      - alert: EdgeAgentUnreachable
        expr: up{job="edge-agent"} == 0
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: EdgeAgentDegraded
        expr: edge_agent_problem == 1
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.code }} {{ $labels.source }}"
      - alert: EdgeAgentWorkerRestarting
        expr: increase(edge_agent_worker_restarts_total[1h]) > 3
        annotations:
          summary: "{{ $labels.instance }} keeps replacing its worker"
      - alert: EdgeAgentNearMemoryBudget
        expr: edge_agent_memory_pss_bytes > 0.9 * edge_agent_memory_budget_bytes
        for: 15m
        annotations:
          summary: "{{ $labels.instance }} is near its memory budget"
      - alert: EdgeAgentDroppingEvents
        expr: increase(edge_agent_outbox_dropped_total[1h]) > 0
        annotations:
          summary: "The outbox of {{ $labels.instance }} is full"
      - alert: EdgeAgentUnderVoltage
        expr: max_over_time(edge_agent_under_voltage[10m]) == 1
        annotations:
          summary: "The power supply of {{ $labels.instance }} is too weak"
      - alert: EdgeAgentHot
        expr: edge_agent_temperature_celsius > 85
        for: 10m
        annotations:
          summary: "{{ $labels.sensor }} of {{ $labels.instance }} is at {{ $value }} degrees"
      - alert: EdgeAgentZoneAlert
        expr: edge_agent_zone_alert == 1 or increase(edge_agent_zone_alerts_total[2m]) > 0
        annotations:
          summary: "{{ $labels.type }} in {{ $labels.zone }} of {{ $labels.instance }}"
