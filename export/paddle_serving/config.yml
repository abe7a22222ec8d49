# fast-generation serve FOLDER --paddle-serving --config config.yml
http_port: 18080
rpc_port: 18090
worker_num: 64  # requests that the server takes at once; others wait

dag:
  is_thread_op: true  # false runs each of `concurrency` in a process, with an engine of its own

op:
  generation:  # the URL is /generation/prediction
    concurrency: 4
    batch_size: 16  # so up to 4 * 16 requests share the engine's batch
    auto_batching_timeout: 5  # milliseconds that a batch waits for more requests
    timeout: 60000  # milliseconds that a request may generate
