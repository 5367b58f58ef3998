title: "Study: a small WideResNet from a random start on a CPU"
notes:
  - The first row is cifar10_wrn_cpu.yaml and then cifar10_wrn_cpu_finish.yaml. The second goes on from it, with
    cifar10_wrn_cpu_long.yaml.
  - One seed, so the intervals cover the test images alone. A row "a - b" is their difference in points, paired by image.
seeds: [0]
scales:
  pocket: &as_shipped
    note: "The experiments as shipped, and 1,000 test images."
    samples: 1000
    batch_size: 100
    rules: []
    starts: [{config: ../experiments/cifar10_wrn_cpu}]
  paper: *as_shipped
rules:
  - {method: cpu, config: ../experiments/cifar10_wrn_cpu_finish}
  - {method: cpu_long, after: cpu, config: ../experiments/cifar10_wrn_cpu_long}
columns:
  - {name: Clean, suite: adaptive, read: clean}
  - {name: adaptive, suite: adaptive, read: robust}
rows:
  - {data: cifar10, model: wrn_16_4, method: [cpu, cpu_long, cpu_long - cpu]}
