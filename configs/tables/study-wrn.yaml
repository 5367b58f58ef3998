title: "Study: a small WideResNet from a random start on a CPU"
notes:
  - It is cifar10_wrn_cpu.yaml, and then cifar10_wrn_cpu_finish.yaml.
  - One seed, so the intervals cover the test images alone.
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
columns:
  - {name: Clean, suite: adaptive, read: clean}
  - {name: adaptive, suite: adaptive, read: robust}
rows:
  - {data: cifar10, model: wrn_16_4, method: cpu}
