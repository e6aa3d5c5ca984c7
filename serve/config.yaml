# For `serve run serve/config.yaml` and `serve deploy serve/config.yaml`.
http_options:
  host: 127.0.0.1  # any other address needs a key, in FARSEEK_API_KEY on the cluster's head
  port: 8000
  request_timeout_s: 1830  # a little more than serve.timeout

applications:
  - name: farseek
    route_prefix: /
    import_path: farseek.serving.app:build
    args:  # any farseek settings
      model: models:/farseek-demo@champion
      serve:
        min_replicas: 1
