title: "Study: DeiT-T from its ImageNet weights on a CPU"
notes:
  - Both rows start from one run of cifar10_deitt_cpu.yaml. One adds the epoch of cifar10_deitt_cpu_finish.yaml, and
    the other the four of cifar10_deitt_cpu_long.yaml.
  - One seed, so the intervals cover the test images alone. A row "a - b" is their difference in points, paired by image.
seeds: [0]
scales:
  pocket: &as_shipped
    note: "The experiments as shipped, and 1,000 test images."
    samples: 1000
    batch_size: 100
    rules: []
    starts: [{config: ../experiments/cifar10_deitt_cpu}]
  paper: *as_shipped
rules:
  - {method: cpu, config: ../experiments/cifar10_deitt_cpu_finish}
  - {method: cpu_long, config: ../experiments/cifar10_deitt_cpu_long}
columns:
  - {name: Clean, suite: adaptive, read: clean}
  - {name: adaptive, suite: adaptive, read: robust}
rows:
  - {data: cifar10, model: deit_t, method: [cpu, cpu_long, cpu_long - cpu]}
