apiVersion: 1
providers:
  - name: Lockstep
    folder: Lockstep
    type: file
    options:
      path: /etc/lockstep/dashboards
