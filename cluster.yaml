# A Ray cluster for configs/insight-o3.yaml. From the top of a checkout:
#
#   ray up cluster.yaml
#   ray dashboard cluster.yaml &
#   ray job submit --working-dir jobs --runtime-env-json '{"env_vars": {"OPENAI_API_KEY": "..."}}' \
#     -- python run.py insight-o3
#
# First replace the two placeholders.
#
# YOUR-AMI-ID must have NVIDIA's driver 580 or later, for CUDA 13; Ray's default image does not. This prints the
# current Deep Learning Base AMI:
#
#   aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text \
#     --name /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
#
# YOUR-FILE-SYSTEM is mounted on every node as /mnt/farseek, for the assets, the models and the runs. It must admit NFS
# (TCP port 2049) from Ray's security group, ray-autoscaler-farseek.
cluster_name: farseek
max_workers: 9
idle_timeout_minutes: 15

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py314-cu130
  container_name: farseek
  run_options:
    - --volume=/mnt/farseek:/mnt/farseek
    - --env=FARSEEK_HOME=/mnt/farseek/home
    - --env=HF_HOME=/mnt/farseek/hub
    - --env=RAY_USAGE_STATS_ENABLED=0
    - --ulimit=nofile=65536:65536

head_node_type: head
available_node_types:
  head:  # the driver, the merge and MLflow
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.4xlarge
      ImageId: &image YOUR-AMI-ID
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}
  gpu:  # learners and samplers
    min_workers: 0
    max_workers: 1  # a second node needs EFA, or NCCL runs over TCP: see docs/cluster.md
    resources: {CPU: 192, GPU: 8}
    node_config:
      InstanceType: p5.48xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
  rollout:  # rollout actors, when the GPU nodes have no cores to spare
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16}
    node_config:
      InstanceType: c6i.4xlarge
      ImageId: *image
      BlockDeviceMappings: *disk

file_mounts:
  /home/ray/farseek: .
rsync_filter: [.gitignore]
rsync_exclude: ["**/.git"]

initialization_commands:
  - sudo apt-get update && sudo apt-get install -y nfs-common
  - sudo mkdir -p /mnt/farseek && (mountpoint -q /mnt/farseek || sudo mount -t nfs4 YOUR-FILE-SYSTEM:/ /mnt/farseek)
  - sudo chown 1000 /mnt/farseek

setup_commands:
  - pip install uv
  - cd /home/ray/farseek && uv pip install --system --compile-bytecode --constraint constraints-gpu.txt ".[gpu,s3]"

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
