# After an edit: systemctl reload towline. /usr/share/doc/towline/docs/settings.md lists every key.
node:
  name: PLANT1
  data_dir: /var/lib/towline/data
  staging_dir: /var/lib/towline/staging

include: [maps/*.yaml]

listeners:
  intake:
    from:
      http: {bind: "127.0.0.1:8080"}

transports:
  mes:
    to:
      file: {path: /var/lib/towline/out/torque.csv}
    mapping_log: {size: 10MB, files: 10}
